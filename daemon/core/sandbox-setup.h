/* A sandbox's set-up: what is installed on its machine, and how that runs. It is one object, replaced and never changed
 * in place, that always has the keys "agents", "agent_definitions", "tools", "packages", "setup_script" (null for
 * none), "distribution", "init", "caches", "local", "host_config", "guard", "hide" and "unhide". Nothing here has an
 * effect beyond its arguments. */
#pragma once

#include "proto/schema.h"

/* NULL leaves a setting as it is. */
typedef struct SetupChange {
        json_t *agents, *remove_agents, *agent_definitions;
        json_t *tools, *remove_tools, *packages, *remove_packages;
        json_t *caches, *remove_caches, *local, *remove_local;
        json_t *hide, *remove_hide, *unhide, *remove_unhide;
        const char *setup_script, *distribution, *init;
        RpcTristate host_config, guard;
} SetupChange;

extern const char *const setup_distributions[], *const setup_inits[];

/* Adds the keys that `partial` lacks. It may be NULL. */
json_t *sandbox_setup_complete(const json_t *partial);
bool setup_has(const json_t *setup, const char *list, const char *entry);
/* Removes, then adds. A tool takes the place of another version of itself, and an agent's definition goes with it. */
int sandbox_setup_merge(const json_t *old, const SetupChange *change, json_t **merged, Error *error);
