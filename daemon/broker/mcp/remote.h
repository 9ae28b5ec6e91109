/* The Streamable HTTP transport. Each request is a POST, answered by one message or by a stream of them. */
#pragma once

#include "daemon/broker/mcp/session.h"

typedef struct Remote Remote;

/* Without a `request`, it opens the stream on which a server with sessions speaks unasked. `headers` may be NULL. */
int remote_open(Caller *caller, Session *session, const json_t *request, json_t *headers, Remote **remote,
                Error *error);
/* As exchange_next(). */
int remote_next(Remote *remote, int wait_ms, json_t **message, Error *error);
void remote_free(Remote *remote);

/* For what has no answer. `message` may be NULL. */
int remote_tell(Caller *caller, Session *session, const char *method, const json_t *message, Error *error);
