/* A snapshot is a folder, STATE/disks/ID/snapshots/ID, with two disks and a file of details. That file is written last
 * and removed first, so a folder without it is a leftover. All of these block. */
#pragma once

#include <jansson.h>

#include "daemon/host/disk-set.h"

#define SNAPSHOTS_FOLDER "snapshots"
/* In place of a snapshot's id: the disks that a restore is putting in place. */
#define SNAPSHOT_RESTORING "restoring"

/* Its disks must be synced. */
int snapshot_commit(Host *host, DiskSet set, const json_t *details, Error *error);
/* Fails with -ENOENT if it was not committed. */
int snapshot_read(Host *host, DiskSet set, json_t **details, Error *error);
int snapshot_rename(Host *host, DiskSet from, DiskSet to, Error *error);
/* One that is not there is fine. */
int snapshot_discard(Host *host, DiskSet set, Error *error);

/* The details of each, oldest first, with its `id` and `disk_bytes`. One whose details cannot be read has a `problem`,
 * and its id for a name. */
int snapshots_read(Host *host, const char *sandbox, json_t **list, Error *error);
uint64_t snapshots_bytes(Host *host, const char *sandbox);
/* Removes the leftovers. Nothing may be under way. */
void snapshots_sweep(Host *host, const char *sandbox);
