/* Reads TOML, for which Debian has no C library. Pure. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* Numbers and dates stay the text that they are written as. An error names the line, and quotes nothing. */
int toml_parse(const char *text, json_t **document, Error *error);
