/* What the files of this folder share. */
#pragma once

#include "daemon/core/guard/guard.h"

/* The connection to one guard. Its peer's userdata is the grant. */
typedef struct GuardLink {
        RpcPeer *peer;             /* NULL once it has ended */
        uint64_t calls_paid_until; /* the rate limit, in microseconds */
        struct event *resume_timer;
        json_t *to_wake; /* a set of paths */
} GuardLink;

/* methods.c: all that a guard can ask of sbxd. */
extern const RpcMethod guard_methods[];
#define GUARD_METHOD_WAITS 1U /* runs as a task */

/* Waits for the user. Gives {"granted"}. */
int write_request(Sandbox *sandbox, const char *path, GuestText change, json_t **result, Error *error);

/* The guarded grants, each with a reference. Ends with NULL. */
Grant **guarded_grants(const Sandbox *sandbox);
void guarded_grants_free(Grant **grants);
DEFINE_SCOPED(Grant *, guarded_grants_free);
