/* One order to the broker about an MCP server, with the credentials that it needs. An errand runs as a task of its own,
 * so that several can be waited for at once, and so that giving one up cannot break off the refresh of a token. */
#pragma once

#include "daemon/core/broker.h"
#include "daemon/core/tool/server.h"

typedef enum ErrandKind {
        ERRAND_LIST,
        ERRAND_CALL,
        ERRAND_WATCH,
} ErrandKind;

typedef struct Errand {
        unsigned references;
        Daemon *daemon;
        Owner owner;
        json_t *server, *params;
        BrokerOrder order;
        Condition *finished;

        bool done;
        json_t *result; /* NULL after a failure */
        Error error;
} Errand;

/* Wakes `finished` when it is done. Takes over `params`, which may be NULL. */
Errand *errand_start(Daemon *daemon, const Owner *owner, json_t *server, const char *instance, ErrandKind kind,
                     json_t *params, Condition *finished);
/* The same, for the instance of a sandbox, which it wakes. */
Errand *errand_start_for(Machine *machine, json_t *server, ErrandKind kind, json_t *params);
/* Cancels it unless it is done. */
void errand_release(Errand *errand);
DEFINE_SCOPED(Errand, errand_release);

/* Why a server failed may quote its output, its command or its URL, which are for the user alone. This records that,
 * and gives what the agent may know. */
int errand_report(Sandbox *sandbox, const char *target, uint64_t session, const Error *failure, Error *error);
