/* The folders of shared caches, STATE/caches/UID/NAME. Guests write them, so only programs that are safe in a deep and
 * changing tree walk them. All of these block. */
#pragma once

#include "daemon/host/folder.h"

/* Makes it if need be, and sets folder->path and folder->fd. */
int cache_folder_open(Host *host, const Owner *owner, const char *name, Folder *folder, Error *error);
/* Really taken on the host. */
int cache_folder_measure(Host *host, uid_t owner, const char *name, uint64_t *bytes, Error *error);
/* Moves it aside, so that the next to open it gets an empty one. A share of it follows it there. */
int cache_folder_retire(Host *host, uid_t owner, const char *name, Error *error);
/* Removes what was moved aside, if anything was. */
int cache_folder_purge(Host *host, uid_t owner, const char *name, Error *error);
