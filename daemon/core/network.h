/* What a sandbox may reach on the network: its rules and secrets, the policy that they add up to, and the decision on
 * each connection. No change here takes the sandbox's lock, so each is made in one turn, and then told to the gate. */
#pragma once

#include "daemon/core/machine.h"
#include "daemon/core/rule-list.h"
#include "proto/rule.h"

typedef struct Network {
        json_t *settings; /* {"ask", "offline", "rules", "secrets": {NAME: placeholder}}; replaced, never changed */
        char *sealed_ca;
        struct event *deadline_timer; /* of its passing rules */

        json_t *compiled;     /* every rule that applies; NULL after a change */
        json_t *index;        /* of the last `compiled` */
        bool gate_is_current; /* the gate has been sent this policy */
        json_t *told_guest;   /* the last network.setup */
        json_t *denied;       /* the most recent refusals, for the agent */
        unsigned held;
        bool without_owner_rules; /* the builder of an offline sandbox */
} Network;

/* network.c */
Network *network_new(void);
void network_free(Network *network);
int networks_open(Daemon *daemon, Error *error); /* the rules that owners have for all their sandboxes */
int network_load(Sandbox *sandbox, Error *error);
int network_save(Sandbox *sandbox, const json_t *settings, Error *error);
json_t *network_rules(const Sandbox *sandbox);    /* borrowed: its own */
json_t *network_secrets(const Sandbox *sandbox);  /* borrowed */
json_t *owner_rules(Daemon *daemon, uid_t owner); /* borrowed; may be NULL */
bool network_is(const Sandbox *sandbox, const char *flag);
/* In the background: ends the passing rules whose session, VM or time has ended. */
void network_review_passing(Sandbox *sandbox);

int network_check_settings(Sandbox *sandbox, const SandboxSettings *settings, Error *error);
/* These wait until the gates have the change. */
int network_apply_settings(Sandbox *sandbox, const SandboxSettings *settings, Error *error);
int network_replace_settings(Sandbox *sandbox, json_t *settings, Error *error); /* with another sandbox's */
int network_add_rule(Sandbox *sandbox, json_t *rule, bool always, Error *error);
int network_remove_rule(Sandbox *sandbox, const char *text, bool always, json_t **result, Error *error);

/* network-policy.c */
/* By every rule that applies. The verdict's rule is borrowed until the next change. */
RuleVerdict network_judge(Sandbox *sandbox, const char *host, uint16_t port);
const json_t *network_denied_by_administrator(Daemon *daemon);
/* As clients see them. */
json_t *rule_describe(const json_t *rule, const char *scope, const char *secret);
json_t *network_describe_rules(const Sandbox *sandbox);
/* These wait. A gate that does not take its policy in time is killed, so none goes on under an old one. */
int network_tell_gate(Machine *machine, Error *error);
int network_tell_guest(Machine *machine, Error *error);
/* After a change to one sandbox, or to all of an owner's. */
void network_publish(Sandbox *sandbox);
void network_publish_owner(Daemon *daemon, uid_t owner);
/* In the background, after the administrator's settings have changed. */
void network_reload(Daemon *daemon);

/* network-connect.c. For an RpcHandler to return. The answer is {"private", "once"} and the connected socket, and may
 * wait for the user. `host` must last as long as the call. */
int network_connect(Machine *machine, RpcCall *call, const char *host, uint16_t port, Error *error);
/* Notes a refusal for `sbx-agent status`. */
void network_note_refusal(Sandbox *sandbox, const char *action, const char *target, const char *by, const char *detail);

/* network-request.c. These wait, and give {"granted"}, with "scope" and "lan" if it was. */
int network_ask_held(Sandbox *sandbox, const char *target, const char *address, json_t **result, Error *error);
int network_request(Machine *machine, uint64_t session, const char *rule, GuestText reason, json_t **result,
                    Error *error);
