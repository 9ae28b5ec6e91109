/* Blocking file and Unix socket helpers. Every descriptor they make is close-on-exec. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* These two return 0 or a negative errno. write_all() waits on a non-blocking descriptor too. */
int write_all(int fd, const void *data, size_t size);
int fd_set_nonblocking(int fd, bool nonblocking);

/* Reads a whole file of at most `max` bytes, and adds a NUL. `size` may be NULL. */
int file_read(const char *path, size_t max, char **text, size_t *size, Error *error);
/* Writes beside `path` and renames, so that a reader sees the old content or the new. */
int file_replace(const char *path, const void *data, size_t size, mode_t mode, Error *error);

/* These two return a blocking socket. unix_listen() replaces a socket file that is already there. */
int unix_connect(const char *path, Error *error);
int unix_listen(const char *path, mode_t mode, Error *error);
