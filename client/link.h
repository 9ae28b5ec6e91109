/* A connection to sbxd, for a program that mostly does one thing at a time. It connects at the first call. */
#pragma once

#include <event2/buffer.h>

#include "proto/rpc.h"

typedef struct Link {
        const char *socket;     /* with --host, remote_address() */
        int fd;                 /* -1 while it is not connected */
        struct evbuffer *input; /* after session.attach, the first frames */
        json_int_t last_id;
        bool event_seen;
        uint64_t ssh_since; /* when it was connected, if that was through SSH */
        uint64_t deadline;  /* on the monotonic clock; after it, calls fail. 0 for none */
} Link;

Link *link_new(const char *socket);
/* For another server of JSON-RPC, which messages call `name`. Takes over `fd`. */
Link *link_adopt(int fd, const char *name);
void link_free(Link *link);
DEFINE_SCOPED(Link, link_free);

int link_connect(Link *link, Error *error);
void link_close(Link *link);
/* For a connection that has closed: whether it went with the SSH link to a remote sbxd. Sets `error` only if so. */
bool link_was_dropped(const Link *link, Error *error);
/* After `error` from a call: whether sbxd went away and came back in time. If it did not, `error` stands. */
bool link_recover(Link *link, const Error *error);

/* Waits for the answer, and shows progress meanwhile. Takes over `params`. `params` and `result` may be NULL. */
int link_call(Link *link, const char *method, json_t *params, json_t **result, Error *error);
/* The same, for a method that can report progress. */
int link_call_slow(Link *link, const char *method, json_t *params, json_t **result, Error *error);
/* Returns once an event has come since it last returned. */
int link_wait_event(Link *link, Error *error);

/* For a caller with a loop of its own. link_send() takes over `params` and leaves the call's id in last_id.
 * link_receive() reads once. link_next() returns 1 with a message, or 0 if no whole one has been received. */
int link_send(Link *link, const char *method, json_t *params, Error *error);
int link_receive(Link *link, Error *error);
int link_next(Link *link, json_t **message, Error *error);
