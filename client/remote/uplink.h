/* The carrier's SSH link: it logs in, notices silence, and logs in again while it is wanted. */
#pragma once

#include "proto/rpc.h"

typedef struct Uplink Uplink;

/* `usable` runs each time that the server says that sbxd is there, which is every few seconds. */
Uplink *uplink_new(struct event_base *base, void (*usable)(void *userdata), void *userdata);
void uplink_free(Uplink *uplink);

/* Starts a login, unless there is one or the last has failed too recently. */
void uplink_want(Uplink *uplink);
/* Wants the link, and fails unless sbxd can be reached now. `status` may be NULL. */
int uplink_check(Uplink *uplink, json_t **status, Error *error);
/* For a user who waits: tries at once, and answers `call` as uplink_check() then would. `master` may be NULL. */
void uplink_await(Uplink *uplink, const char *master, RpcCall *call);
/* {"up", "dropped_at": by the monotonic clock, "why"} */
json_t *uplink_state(Uplink *uplink);
/* sbxd has closed a connection, perhaps because it has gone. */
void uplink_doubt(Uplink *uplink);

/* A connection to sbxd. */
int uplink_open(Uplink *uplink, struct bufferevent **stream, Error *error);
/* Answers `call` with what a method of the server's end gives. Borrows `params`. */
void uplink_ask(Uplink *uplink, const char *method, json_t *params, RpcCall *call);
