/* What a user says of an MCP server, checked, and what follows from that alone. */
#pragma once

#include "proto/schema.h"

typedef struct ToolServerSpec {
        const char *name, *url;
        json_t *command, *env, *masked, *secrets, *headers;
        struct {
                const char *name, *secret;
        } header;
        bool oauth;
} ToolServerSpec;

int tool_spec_check(const ToolServerSpec *spec, Error *error);
/* The part that may be shown: {"command" or "url", "secrets", "header", "oauth"}, and the names of "env" and
 * "headers". */
json_t *tool_spec_definition(const ToolServerSpec *spec);
/* Whether credentials may be sent there: over TLS, or without leaving this host. */
int tool_url_check_private(const char *url, Error *error);
/* The absolute paths that a command's words and variables hold, each once. `env` may be NULL. */
json_t *tool_command_paths(const json_t *command, const json_t *env);
/* Whether the name of a variable suggests that its value must stay on the host. */
bool tool_variable_is_secret(const char *name);
