/* One MCP server as an agent's settings have it, and the parameters of mcp.add that it comes to. */
#pragma once

#include "proto/schema.h"

/* Agents differ in their keys, which do not clash, and in how a text names a variable. */
typedef enum Dialect {
        DIALECT_CLAUDE,   /* ${NAME} and ${NAME:-default} */
        DIALECT_CODEX,    /* not at all */
        DIALECT_GEMINI,   /* those, and $NAME */
        DIALECT_OPENCODE, /* {env:NAME} */
} Dialect;

/* Why an entry is of no interest, or NULL. */
const char *entry_why_left_out(const json_t *entry);
/* Whether it shows only some tools, which no policy can say. */
bool entry_picks_tools(const json_t *entry);
/* Variables are taken from this process. The parameters lack the name. No error quotes a value. */
int entry_convert(const json_t *entry, Dialect dialect, json_t **params, Error *error);

bool word_is_relative_path(const char *word);
