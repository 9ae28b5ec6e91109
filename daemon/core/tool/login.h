/* The OAuth login of a remote MCP server. Its tokens are no secrets in the sense of secret.h, so that nothing can give
 * them to a sandbox. All of these wait. */
#pragma once

#include "daemon/core/tool/server.h"

/* Gives the answer of the broker's mcp.discover. `client_id` may be NULL. */
int tool_login_discover(Daemon *daemon, const Owner *owner, const char *name, const char *redirect_uri,
                        const char *client_id, json_t **found, Error *error);
/* Trades the code in `oauth` for tokens, and keeps them. */
int tool_login(Daemon *daemon, const Owner *owner, const char *name, const json_t *oauth, json_t **description,
               Error *error);
/* An access token that has not expired, and is not the `rejected` one, which may be NULL. Call it from a task that
 * cannot be cancelled: refresh tokens rotate, so the answer to a refresh must not be lost. */
int tool_login_token(Daemon *daemon, const Owner *owner, const char *name, const char *rejected, char **token,
                     Error *error);
