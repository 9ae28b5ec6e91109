/* A cache is a folder of downloaded packages that all of one user's sandboxes can share. It is carried out as a grant,
 * whose path is "cache:NAME" and so never that of a user's folder. */
#pragma once

#include "daemon/core/grant.h"

int caches_check(const json_t *names, Error *error);
/* Waits, and needs the lock. Makes the sandbox's grants of caches those that its set-up names. */
int caches_update_grants(Sandbox *sandbox, Error *error);

bool grant_is_cache(const Grant *grant);
/* A constant, or NULL for any other grant. */
const char *cache_name(const Grant *grant);
/* Where the guest mounts it, or NULL for any other grant. */
const char *cache_guest_path(const Grant *grant);
/* Waits. Makes the owner's folder if need be. */
int cache_open(const Grant *grant, const Owner *owner, Folder **folder, Error *error);
