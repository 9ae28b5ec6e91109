/* The folders and empty files that the agent makes on the guest's disks to mount shares on. Each is immutable, so that
 * where nothing covers it, as in a session without that grant, even root's writes fail instead of landing on the wrong
 * disk. The flag also tells them from the guest's own folders. Call these in the bare view. */
#pragma once

#include "proto/error.h"

int mountpoint_create(const char *path, Error *error);
int mountpoint_create_file(const char *path, Error *error);
/* Removes what was made for `path`, except for what leads to one of the paths in `needed`, which ends with NULL. */
void mountpoint_remove(const char *path, const char *const *needed);

/* Notes the paths in use, so that mountpoints_remove_stale() finds them after the next boot. */
void mountpoints_record(const char *const *paths);
void mountpoints_remove_stale(void);
