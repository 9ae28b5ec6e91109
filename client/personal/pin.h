/* A descriptor that holds on to one entry of a folder, even a symlink, so that it cannot be swapped before its use. */
#pragma once

#include "proto/error.h"

/* These two fail with -1 and errno. pin_open() follows no symlink, and waits for no pipe. */
int pin_open(int folder, const char *name);
int pin_read_link(int pin, char *target, size_t size);
/* Like file_read(), for a regular file. */
int pin_read(int pin, size_t max, char **text, size_t *size, Error *error);
