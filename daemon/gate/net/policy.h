/* The policy that sbxd pushed. sbxd decides on each new connection; this says how one is carried, and for how long. */
#pragma once

#include "proto/rule.h"
#include "proto/schema.h"

typedef struct Policy {
        json_t *source; /* owns all below */
        bool offline;
        json_t *rules;   /* [{host, port, lan, methods, paths}], for proto/rule.h. Each list may be NULL for none. */
        json_t *deny;    /* [{host, port}] */
        json_t *secrets; /* [{name, kind, placeholder, hosts: [{host, port}], issued_tokens}] */
        struct {
                const char *certificate, *key;
        } ca;
        const char *trust;
} Policy;

/* What sbxd said when it connected, and what the gate then did. */
typedef struct Passage {
        bool private; /* the origin has a private address */
        bool once;    /* the user approved it, and no rule */
        bool spliced;
} Passage;

int policy_new(json_t *params, Policy **policy, Error *error);
void policy_free(Policy *policy);

/* Whether the host has a secret, or a rule with methods or paths. */
bool policy_needs_inspection(const Policy *policy, const char *host, uint16_t port);
/* Why an open connection must end, or NULL if it may go on. `policy` may be NULL, which lets nothing pass. */
const char *policy_objection(const Policy *policy, const char *host, uint16_t port, Passage passage);
