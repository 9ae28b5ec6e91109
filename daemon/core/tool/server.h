/* A user's MCP server, as a row that is read from the store for each use:
 *
 *   owner, name
 *   revision        changes whenever open calls and running instances must end
 *   definition      see tool_spec_definition()
 *   policy          see policy.h
 *   sealed          {"env", "masked", "headers", "places"}; cover.h has the places
 *   login           null, or sealed {"oauth", "access_token", "expires_ms"}
 *   sandbox         an id; this and the next only in a row that was read for a sandbox
 *   sandbox_policy  see policy.h */
#pragma once

#include "daemon/core/secret.h"
#include "daemon/core/tool/policy.h"

int tool_server_get(Daemon *daemon, uid_t owner, const char *name, json_t **server, Error *error);
/* -ENOENT unless it is enabled for the sandbox. */
int tool_server_get_enabled(const Sandbox *sandbox, const char *name, json_t **server, Error *error);

const char *tool_server_name(const json_t *server);
json_t *tool_server_member(const json_t *server, const char *key); /* of its definition */
ToolDecision tool_server_judge(const json_t *server, const char *tool);
json_t *tool_server_summarise(Daemon *daemon, const json_t *server);
json_t *tool_server_describe(Daemon *daemon, const json_t *server);

/* `column` is "sealed" or "login". */
json_t *tool_server_seal(Daemon *daemon, const json_t *server, const char *column, const json_t *content);
int tool_server_unseal(Daemon *daemon, const json_t *server, const char *column, json_t **content, Error *error);

/* The owner's value of a secret, or NULL. */
Secret *tool_server_secret(Daemon *daemon, const json_t *server, const char *name);
/* These fail with -ENOKEY, whose words are fit for an agent. */
int tool_server_check_connected(Daemon *daemon, const json_t *server, Error *error);
int tool_server_refuse_signed_out(const json_t *server, Error *error);

/* Taking access away works even if it cannot be stored: a withheld server counts as not connected, for one sandbox or
 * for all if that is NULL. */
void tool_server_withhold(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name, bool withhold);

/* The name under which the broker keeps the server for this sandbox. */
char *tool_server_instance(const Sandbox *sandbox, const char *name);
/* Wakes whatever waits in the owner's sandboxes, after a change to a row. */
void tool_servers_changed(Daemon *daemon, uid_t owner);
/* Cheap, and differs after anything that may change the tools of a sandbox. */
uint64_t tool_servers_stamp(const Sandbox *sandbox);
