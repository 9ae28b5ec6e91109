/* From revision 2026-07-28 on, a request over HTTP repeats parts of its body as headers: the tool's name, and the
 * arguments that its schema marks with x-mcp-header. Pure. */
#pragma once

#include "proto/schema.h"

/* A tool whose marks are not valid must be left out. */
bool marks_are_valid(const json_t *schema);
/* Gives an object of headers. `schema` and `arguments` may be NULL. */
json_t *marks_headers(const char *tool, const json_t *schema, const json_t *arguments);

bool header_name_is_valid(const char *name);
