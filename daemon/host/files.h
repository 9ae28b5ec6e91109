/* Small tools for the files that sbxd itself owns. */
#pragma once

#include "daemon/host/host.h"

/* Makes a folder, or accepts the one that is there, and gives it exactly this mode. */
int files_make_folder(const char *path, mode_t mode, Error *error);
/* Follows no symlink and crosses no mount. A path that is not there is fine. */
int files_remove_tree(const char *path, Error *error);
/* Removes each entry of a folder whose name fits the glob, as far as it can. */
void files_remove_matching(const char *folder, const char *pattern);
/* fsync() of a file or folder. Returns -1 and sets errno on failure. */
int files_sync(const char *path);
/* The entries of a folder whose names are ids. A folder that is not there has none. */
int files_list_ids(const char *folder, char (**ids)[ID_SIZE], size_t *count, Error *error);
bool id_is_valid(const char *id);

/* At most the last `max` bytes, without NULs and trailing white space. Never NULL. */
char *fd_read_tail(int fd, size_t max);
char *file_read_tail(const char *path, size_t max);
bool fd_wait_readable(int fd, unsigned timeout_ms);
