/* What a user does to their MCP servers. `change` is an object with any of a policy's lists. All but the last two wait,
 * and those with a `description` give the server's. */
#pragma once

#include "daemon/core/tool/definition.h"
#include "daemon/core/tool/server.h"

/* Replaces one of the same name, whose sandboxes keep it. Its login stays if the URL does. */
int tool_server_add(Daemon *daemon, const Owner *owner, const ToolServerSpec *spec, const json_t *change,
                    json_t **description, Error *error);
int tool_server_remove(Daemon *daemon, uid_t owner, const char *name, Error *error);
int tool_server_enable(Sandbox *sandbox, const char *name, const json_t *change, json_t **description, Error *error);
int tool_server_disable(Sandbox *sandbox, const char *name, Error *error);
/* Allows one tool for the sandbox, and with `always` for the owner's others too. */
int tool_server_allow(Sandbox *sandbox, const char *name, const char *tool, bool always, Error *error);
/* Stores a row under a new revision, and so ends the calls and instances of the old one. */
int tool_server_replace(Daemon *daemon, json_t *server, json_t **description, Error *error);

/* `sandbox` may be NULL for all of the owner's. */
int tool_server_list(Daemon *daemon, uid_t owner, const Sandbox *sandbox, json_t **list, Error *error);
/* The `name`, `connected` and `problem` of each that is enabled, which its agent may know too. */
int tool_servers_summarise(const Sandbox *sandbox, json_t **list, Error *error);
/* Stops the servers that ran for a sandbox, in the background. */
void tool_servers_settle(Sandbox *sandbox);
