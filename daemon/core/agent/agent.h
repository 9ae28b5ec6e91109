/* What its agents add to a sandbox: install steps, network rules, secrets and variables. All of it is derived from the
 * definitions when it is needed, and so follows an upgrade or a new pin. Only the secrets are stored with the sandbox.
 */
#pragma once

#include "daemon/core/sandbox.h"

/* [{"name", "tools", "install", "hosts", "shared"}], by name. `shared` is false if a user has had a say in the step. */
json_t *agents_install_steps(const Sandbox *sandbox);
json_t *agents_install_steps_of(const Config *config, const json_t *setup);
/* Checks every agent of a set-up. */
int agents_check(const Config *config, const json_t *setup, Error *error);

/* Checks what a change says about agents. `setup` is the sandbox's set-up after it. */
int agents_check_change(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *setup, Error *error);
/* The secrets to give and to take away in a change: those that it names, and those of agents that come and go. */
void agents_plan_secrets(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *setup, json_t **give,
                         json_t **take);

/* The definition of one of the sandbox's agents, or NULL. */
json_t *agent_of(const Sandbox *sandbox, const char *name);
/* Of an agent's secrets, the one that it is to use: one that the sandbox has, or else the one that was set last. NULL
 * if none is set. `sandbox` may be NULL. */
const char *agent_choose_secret(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const json_t *definition);
/* Fails, with the commands that would help, if the agent needs a secret and none is set. */
int agent_check_secret(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name, const json_t *definition,
                       Error *error);

/* Rules as rule-list.h has them, each with "agent". */
json_t *agents_rules(const Sandbox *sandbox);
/* The variables that a user's own may replace, and those that they may not. */
json_t *agents_env(const Sandbox *sandbox);
json_t *agents_pinned_env(const Config *config, const json_t *setup);
