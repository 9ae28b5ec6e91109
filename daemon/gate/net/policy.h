/* The policy that sbxd pushed. sbxd decides on each new connection; this says how one is carried, and for how long. */
#pragma once

#include "proto/rule.h"
#include "proto/schema.h"

typedef struct PolicyCa {
        const char *certificate, *key;
} PolicyCa;

typedef struct Policy {
        json_t *source; /* owns all below */
        bool offline;
        json_t *rules;   /* [{host, port, lan, methods, paths}], for proto/rule.h. Each list may be NULL for none. */
        json_t *deny;    /* [{host, port}] */
        json_t *secrets; /* [{name, kind, placeholder, hosts: [{host, port}], issued_tokens}] */
        PolicyCa ca;
        const char *trust;
        json_t *index; /* of `rules`, and not part of `source` */
} Policy;

/* What sbxd said when it connected, and what the gate then did. */
typedef struct Passage {
        bool private; /* the origin has a private address */
        bool once;    /* the user approved it, and no rule */
        bool spliced;
} Passage;

extern const RpcField policy_fields[];

/* `decoded` came from `source`, by policy_fields. */
Policy *policy_new(const Policy *decoded, json_t *source);
void policy_free(Policy *policy);

/* A new list of the rules that match the host, on any port. */
static inline json_t *policy_rules_for(const Policy *policy, const char *host) {
        return rules_for_host(policy->rules, policy->index, host);
}

/* Whether the host has a secret, or a rule with methods or paths. */
bool policy_needs_inspection(const Policy *policy, const char *host, uint16_t port);
/* Why an open connection must end, or NULL if it may go on. `policy` may be NULL, which lets nothing pass. */
const char *policy_objection(const Policy *policy, const char *host, uint16_t port, Passage passage);
/* Whether a rule matches the host, on any port. `policy` may be NULL. */
bool policy_names_host(const Policy *policy, const char *host);
