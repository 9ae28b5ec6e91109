/* One request to an MCP server, over either transport and in either era, and what comes back for it. */
#pragma once

#include "daemon/broker/mcp/remote.h"

typedef struct Request {
        const char *method; /* NULL for a remote server's stream of what it says unasked */
        json_t *params;     /* or NULL */
        json_t *headers;    /* or NULL */
        bool is_call;       /* sbxd is told of its progress, and that renews its time */
} Request;

typedef struct Exchange Exchange;

int exchange_open(Caller *caller, Session *session, const Request *request, Exchange **exchange, Error *error);
/* Waits as caller_wait(). Returns 1 with a notification, the answer, or JSON's null for rubbish; or 0 with nothing.
 * -ESTALE: the server has forgotten the session, and has not acted. -EPROTO: what it said is not MCP. */
int exchange_next(Exchange *exchange, int wait_ms, json_t **message, Error *error);
/* Cancels a request that has no answer yet. */
void exchange_free(Exchange *exchange);
DEFINE_SCOPED(Exchange, exchange_free);

/* Waits for the answer. Gives its result, which is an object, or fails. If the failure is the server's own refusal,
 * *refusal is that. */
int exchange_run(Caller *caller, Session *session, const Request *request, json_t **result, json_t **refusal,
                 Error *error);
/* How we name ourselves to servers. */
json_t *client_description(void);
