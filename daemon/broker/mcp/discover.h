/* Finds the issuer of a remote server's tokens, and registers there as a native client (RFC 7591). */
#pragma once

#include "daemon/broker/mcp/caller.h"

/* With a `client_id` it does not register. The result is as in proto/broker.h. */
int discover_issuer(Caller *caller, const char *redirect_uri, const char *client_id, json_t **result, Error *error);
