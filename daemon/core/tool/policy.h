/* Which tools may be called, and what they are called. A policy is {"allow", "deny", "ask"}: lists of names and globs.
 * A server has one, and each sandbox that it is enabled for has another. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* Between a server's name and its tool's, in the name that an agent sees. */
#define TOOL_SEPARATOR "__"

typedef enum ToolDecision {
        TOOL_ALLOW,
        TOOL_ASK,
        TOOL_DENY,
} ToolDecision;

/* By decision. They are also the keys of a policy. */
extern const char *const tool_decisions[];

/* A denial in either policy wins. Then the sandbox's decides if it matches, and else the server's. Within one, a name
 * beats a glob, which beats "*", and of two equal matches `ask` wins. Either policy may be NULL. */
ToolDecision tool_judge(const json_t *of_server, const json_t *of_sandbox, const char *tool);
/* Gives `policy`, which may be NULL, with each pattern of `change` moved into the list that it has there. */
int tool_policy_change(const json_t *policy, const json_t *change, json_t **changed, Error *error);

int tool_server_name_check(const char *name, Error *error);
/* The name that an agent sees, or NULL if MCP does not allow it. */
char *tool_name_join(const char *server, const char *tool);
/* The inverse. *tool points into `name`. */
bool tool_name_split(const char *name, char **server, const char **tool);
