/* Keeps credentials and MCP servers out of what is copied. All of it is pure. Each strip_*() gives a new text, and adds
 * a key to the object `removed` for each kind of thing that it took out: a name, never a value. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

#define STRIPPED_VALUE "REMOVED"

typedef enum TextKind {
        TEXT_PROSE,    /* instructions and programs, where `token = next_word` is no secret */
        TEXT_SETTINGS, /* any literal under a secret's name is one */
} TextKind;

/* By its name, wherever it lies. */
bool path_holds_credentials(const char *path);
/* By its content, which may be binary. */
bool bytes_hold_private_key(const char *bytes, size_t size);
bool bytes_hold_token(const char *bytes, size_t size);

bool name_is_secret(const char *name, size_t length);
bool name_is_mcp(const char *name, size_t length);

/* Replaces tokens with STRIPPED_VALUE. */
char *strip_text(const char *text, TextKind kind, json_t *removed);
/* Drops MCP servers from the top level of YAML, or from the front matter of Markdown. */
char *strip_yaml_servers(const char *text, bool only_front_matter, json_t *removed);
/* These drop whole entries, also those that say how the host signs in. The JSON may have comments. */
int strip_json(const char *text, char **stripped, json_t *removed, Error *error);
int strip_toml(const char *text, char **stripped, json_t *removed, Error *error);

/* Blanks comments and trailing commas, and leaves the lines as they are numbered. */
void json_make_plain(char *text);
