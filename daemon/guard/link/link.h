/* A guard's end of its link to sbxd. The guard outlives sbxd, so it listens, and a new connection replaces the old one.
 * No callback runs from inside one of these functions. docs/internals.md has the methods. */
#pragma once

#include "proto/rpc.h"

typedef struct Link Link;
typedef struct LinkCall LinkCall;
typedef struct Reports Reports;

/* Takes over the listening socket. Answers guard.hello itself, and all else from `tables`, which ends with NULL and
 * must outlive the link. */
Link *link_new(struct event_base *base, int listener, const RpcMethod *const *tables, void *userdata);
/* Calls no `done` and wakes no waiter. */
void link_free(Link *link);
/* Inside a handler of `tables`: the `userdata` of link_new(). */
void *link_userdata(const RpcCall *call);

/* A file's name may be any bytes, and JSON only UTF-8: this cuts at `max` bytes and puts '?' for the invalid ones. */
json_t *link_text(const char *text, size_t max);

typedef enum LinkPatience {
        LINK_PROMPT,  /* fails with ENOTCONN if sbxd is away, or goes away */
        LINK_PATIENT, /* waits for sbxd, and is sent again after its restart */
} LinkPatience;

/* Takes over `params`. Unless it is cancelled, `done` runs exactly once, and the LinkCall is gone by then. Beyond
 * LIMIT_GUARD_CALLS patient calls, or as many prompt ones, it gets EDQUOT. */
LinkCall *link_call(Link *link, const char *method, json_t *params, LinkPatience patience, RpcDone *done,
                    void *userdata);
/* Withdraws the question. Accepts NULL. */
void link_call_cancel(LinkCall *call);
/* Takes over `params`. Dropped while sbxd is away or does not read. */
void link_notify(Link *link, const char *method, json_t *params);

/* A row for the audit log. Texts are copied, cut to the log's limits and made valid UTF-8. */
typedef struct LinkReport {
        const char *action; /* "read", "write", "delete", ...; for a refusal "hidden" or "protected" */
        const char *path;   /* below the share; "" for the share itself */
        bool allowed;
        const char *detail; /* optional */
        uint64_t count;     /* 0 means 1 */
} LinkReport;

/* Never fails. Equal events are merged, and kept while sbxd is away. Far beyond the budget they are only counted. */
void link_report(Link *link, const LinkReport *report);

/* Zero it first. It belongs to the caller, and must not move while it waits. */
typedef struct LinkWaiter {
        TAILQ_ENTRY(LinkWaiter) entry;
        void (*wake)(void *userdata);
        void *userdata;
        Reports *reports; /* NULL unless it waits */
} LinkWaiter;

/* Ask before doing what must be reported: false while LIMIT_UNRECORDED_EVENTS await sbxd. Then `wake` runs once, from
 * the loop, when there may be room. Asking again with a waiter that waits already is fine. */
bool link_has_room(Link *link, LinkWaiter *waiter, void (*wake)(void *userdata), void *userdata);
void link_waiter_cancel(LinkWaiter *waiter); /* also if it does not wait */
