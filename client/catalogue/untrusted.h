/* Files that a sandbox can write. Any of them may be a symlink, a FIFO, a device or huge. */
#pragma once

#include "proto/error.h"

/* Reads the regular file `path` below `folder`, follows no symlink in `path`, and adds a NUL. `size` may be NULL. */
int untrusted_read(const char *folder, const char *path, size_t max, char **text, size_t *size, Error *error);
/* Whether `folder` has an entry of this name, of whatever kind. */
bool untrusted_exists(const char *folder, const char *name);
/* Takes out a byte-order mark, and the CR of each CRLF. */
void text_make_unix(char *text);
