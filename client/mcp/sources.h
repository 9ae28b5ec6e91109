/* The files in which agents keep their MCP servers. */
#pragma once

#include "client/link.h"
#include "client/mcp/entry.h"

typedef struct Source {
        const char *agent; /* NULL ends the table */
        Dialect dialect;
        const char *variable; /* names the folder, or NULL */
        const char *folder;   /* otherwise, in the home folder */
        const char *file;
} Source;

extern const Source sources[];

typedef struct Settings {
        char *path;
        Dialect dialect;
        json_t *entries; /* by name */
        bool vouched;    /* no sandbox can have written it */
} Settings;

void settings_clear(Settings *settings);
#define scoped_settings __attribute__((cleanup(settings_clear))) Settings

/* -ENOENT if the user has no such file. */
int source_read(Link *link, const Source *source, Settings *settings, Error *error);
/* Any other file. Without a `source`, its content tells the dialect. */
int source_read_file(const char *path, const Source *source, Settings *settings, Error *error);
