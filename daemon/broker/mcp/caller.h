/* One job's use of an MCP server. Every wait of its thread goes through here, so that each of them ends when the call
 * is cancelled, its time is up, or the server is stopped. */
#pragma once

#include <stdatomic.h>

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

#define NO_DEADLINE UINT64_MAX

/* As in proto/broker.h. */
typedef struct Server {
        json_t *command, *env;
        const char *url;
        json_t *headers, *mask;
} Server;

typedef struct Caller {
        Server server;
        Route route;
        Job *job; /* NULL for one aside */
        uint64_t deadline;
        int cancel_fd, wake_fd; /* either may be -1 */

        LIST_ENTRY(Caller) link;
        const void *group; /* only compared */
        atomic_bool stopped;
} Caller;

int caller_init(Caller *caller, Job *job, const Server *server, const Route *route, Error *error);
void caller_clear(Caller *caller);
#define scoped_caller __attribute__((cleanup(caller_clear))) Caller
/* For a last word to the server, which only its short deadline ends. It needs no clearing. */
Caller caller_aside(const Server *server, const Route *route);

void caller_allow_seconds(Caller *caller, unsigned seconds);
/* Fails with -ECANCELED, -ETIMEDOUT, or -ENOTCONN once the server is stopped. */
int caller_check(const Caller *caller, Error *error);
/* How long a wait of at most `wait_ms`, or of any length if that is negative, may be. */
int caller_patience_ms(const Caller *caller, int wait_ms);
/* Returns when it is woken, or after `wait_ms`. Fails as caller_check(). */
int caller_wait(Caller *caller, int wait_ms, Error *error);
void caller_wake(Caller *caller);

/* The callers of one instance are a group. */
void caller_join(Caller *caller, const void *group);
void callers_wake(const void *group);
void callers_stop(const void *group);
