/* MCP servers, and their uses by sandboxes. core/tool/server.h describes the rows. */
#pragma once

#include "daemon/store/store.h"

int store_tool_server_put(Store *store, json_t *row, Error *error);
int store_tool_server_delete(Store *store, uid_t owner, const char *name, Error *error);            /* with its uses */
int store_tool_server_get(Store *store, uid_t owner, const char *name, json_t **row, Error *error); /* or NULL */
int store_tool_server_list(Store *store, uid_t owner, json_t **rows, Error *error);
/* Sets the login to the row's "fresh", if it still is the row's "login". Takes over `row`. */
int store_tool_login_swap(Store *store, json_t *row, Error *error);

int store_tool_use_put(Store *store, json_t *row, Error *error);
int store_tool_use_delete(Store *store, const char *sandbox, const char *name, Error *error);
/* The servers that a sandbox uses, each with "sandbox" and "sandbox_policy". With a `name`, only that one. */
int store_tool_use_list(Store *store, const char *sandbox, const char *name, json_t **rows, Error *error);
/* The sandboxes that use a server, each with only its "name". */
int store_tool_user_list(Store *store, uid_t owner, const char *name, json_t **rows, Error *error);
