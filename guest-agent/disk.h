/* The root disk and the home disk. All of these block. */
#pragma once

#include "proto/error.h"

/* Waits for the disk with this serial number, and mounts it. */
int disk_mount(const char *serial, const char *target, Error *error);
/* Whether this folder is on another file system than the root. */
bool disk_is_mounted(const char *target);
/* Grows the mounted file system to the size of its disk. */
int disk_grow(const char *serial, const char *target, Error *error);
/* Leaves the file system clean on its disk, and closed to further writes. */
int disk_close(const char *target, Error *error);

/* The node in /dev of the device in this class of /sys whose attribute has this value, or NULL. */
char *device_find(const char *class, const char *attribute, const char *value);
