/* Settings files: YAML, turned into JSON and checked by the same tables as the protocol. The table also says what a
 * bare word means, so `no` is false where a switch is expected and text elsewhere, and 1.10 never becomes 1.1. Where
 * a list is expected, one value stands for a list of one. Every error starts with "FILE:LINE: ". */
#pragma once

#include "proto/schema.h"

typedef struct Settings {
        char *path;
        json_t *document; /* an object; owns the strings that were decoded */
        json_t *lines;    /* "defaults.cpus": 3 */
} Settings;

/* Decodes into `out` as rpc_decode() does. An empty file has no settings. */
int settings_read(const char *path, const RpcField *fields, void *out, Settings **settings, Error *error);
int settings_parse(const char *path, const char *text, size_t size, const RpcField *fields, void *out,
                   Settings **settings, Error *error);
void settings_free(Settings *settings);
DEFINE_SCOPED(Settings, settings_free);

/* For checks that a table cannot make: puts the file, the line and `field`, such as "packages[2]", before the message
 * in `error`. Returns the error's negative code. */
int settings_blame(const Settings *settings, const char *field, Error *error);
/* A field that is not in the file, such as a missing one, has the line of the nearest one around it. */
size_t settings_line(const Settings *settings, const char *field);
