/* A root disk and a home disk that belong together, and copies of them. A guest has written these files, so they are
 * only ever moved as bytes: nothing here reads a header, or starts a program that would. All of these block. */
#pragma once

#include "daemon/host/host.h"

typedef struct DiskSet {
        const char *sandbox;
        const char *snapshot; /* NULL: the disks that the sandbox boots */
} DiskSet;

/* Called on the copying thread between two pieces. A negative result ends the copy. */
typedef int CopyWatch(uint64_t done, void *userdata, Error *error);

/* A new string. An empty `name` gives the folder itself. */
char *disk_set_path(const Host *host, DiskSet set, const char *name);
/* Really taken on the host. Blocks that are shared with another file count too. */
uint64_t disk_set_bytes(Host *host, DiskSet set);
/* Makes the folder of a set that has no disks yet. */
int disk_set_begin(Host *host, DiskSet set, Error *error);
/* Keeps holes, and shares blocks where the file system can. Fails rather than take the host's last free space. After
 * a failure, the caller removes what was begun. */
int disk_set_copy(Host *host, DiskSet from, DiskSet to, CopyWatch *watch, void *userdata, Error *error);
/* Returns once the set would survive a power cut. */
int disk_set_sync(Host *host, DiskSet set, Error *error);
/* Renames each disk that `from` still has over that of `to`, so it can be repeated after an interruption. */
int disk_set_move(Host *host, DiskSet from, DiskSet to, Error *error);
