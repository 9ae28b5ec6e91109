/* The control connection beside an attached stream. It knows which requests wait, and carries signals past a clogged
 * stream. It never waits for sbxd, and connects again when sbxd has been away. */
#pragma once

#include "client/link.h"

typedef struct Watch {
        Link *link; /* borrowed, like the two names */
        const char *sandbox, *session;

        json_t *waiting;       /* the sandbox's requests, oldest first */
        json_t *announced;     /* the ids of those that watch_next_new() has given */
        int ended_status;      /* of the session, or -1 */
        int undelivered;       /* a signal that sbxd could not pass on, or 0; for the caller to clear */
        uint64_t reconnect_at; /* 0 while it is connected */

        json_int_t list_id, signal_id;
        int signal;
} Watch;

/* Without names, it follows the requests of all the user's sandboxes. */
void watch_start(Watch *watch, Link *link, const char *sandbox, const char *session);
void watch_clear(Watch *watch);
/* Call it when link->fd is readable, and at reconnect_at. */
void watch_update(Watch *watch, bool readable);

/* A waiting request that this has not given before, or NULL. */
const json_t *watch_next_new(Watch *watch);
const json_t *watch_find(const Watch *watch, const char *id);
void watch_forget(Watch *watch, const char *id);
void watch_signal(Watch *watch, int number);
