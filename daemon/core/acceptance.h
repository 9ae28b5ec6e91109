/* Which content of which settings file an owner has accepted. sbxd never opens these files, and the record gives no
 * sandbox anything: it is kept here only because any folder of the owner's could be granted to one. */
#pragma once

#include "daemon/core/daemon.h"

/* {"sha256", "settings", "writable_by"}. `resolved` may be NULL. */
int acceptance_get(Daemon *daemon, uid_t owner, const char *path, const char *resolved, json_t **record, Error *error);
int acceptance_list(Daemon *daemon, uid_t owner, json_t **list, Error *error);
/* These two wait. */
int acceptance_set(Daemon *daemon, uid_t owner, const char *path, const char *sha256, json_t *settings, Error *error);
int acceptance_remove(Daemon *daemon, uid_t owner, const char *path, Error *error);
