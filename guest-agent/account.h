/* The guest's user and host name, in the files of /etc. A static program has no NSS, and useradd would slow the
 * boot, so these read and write the files themselves. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* Writes only what differs, so that a sandbox with a full disk still starts. */
void account_install(const char *hostname, uid_t uid, gid_t gid);
/* For a spare: the same with a made-up name and ids. Leaves the home disk as it is. */
void account_rehearse(void);
/* Gives a new home disk to the user, with the files of /etc/skel. */
int account_prepare_home(uid_t uid, gid_t gid, Error *error);
/* Makes the folders that lead to `path`, as the user. */
void account_make_parents(const char *path, uid_t uid, gid_t gid);

/* What /etc says of a user now: the login shell, and `gid` with the groups that name them. */
char *account_shell(const char *name);
size_t account_groups(const char *name, gid_t gid, gid_t *groups, size_t max);
