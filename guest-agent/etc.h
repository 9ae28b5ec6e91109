/* Small edits to the guest's own settings, which its user may edit too. Each writes only what differs. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

#define ETC_FILE_BYTES_MAX (16 * MIB)

/* A line that a file must have. One that starts with `enough` is left as the user has changed it. */
typedef struct Entry {
        const char *path;
        mode_t mode; /* of a new file */
        const char *key, *enough, *line;
        bool first;
} Entry;

int entry_install(const Entry *entry, Error *error);
/* Gives a file this content. It keeps its owner and mode; a new one gets `mode`. */
int etc_write(const char *path, const void *data, size_t size, mode_t mode, Error *error);
/* Makes the folders that lead to `path`. A failure shows when that is used. */
void parents_make(const char *path);
/* Sets room aside, which entry_install() and etc_write() fall back on when the disk is full. */
void etc_reserve_room(void);

/* `text` with `line` as its first or last line, in place of those that start with `key`. */
char *lines_replace(const char *text, const char *key, const char *line, bool first);
bool lines_contain(const char *text, const char *prefix);
