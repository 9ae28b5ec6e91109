/* What the files of this folder share. A snapshot's details are {"name", "number", "label", "created", "state",
 * "flushed", "image", "setup"}, of which the last two are the sandbox's at that time. */
#pragma once

#include "daemon/core/snapshot/snapshot.h"
#include "daemon/host/snapshots.h"

/* snapshot.c. These wait. */
int snapshot_lock(Sandbox *sandbox, Sandbox **lock, Error *error);
/* One that can be used. A NULL `name` is the newest. */
int snapshot_find(Sandbox *sandbox, const char *name, json_t **details, Error *error);
int snapshot_open_image(Sandbox *sandbox, const char *name, Image *image, Error *error);

/* capture.c */
typedef struct Capture {
        const Caller *caller;
        Sandbox *source, *target; /* both locked; they may be the same */
        const char *from, *to;    /* ids of snapshots, or NULL for the sandbox's own disks */
        bool is_charged;          /* the copy adds to its owner's use of disk */
        bool flushed;             /* a result: the disks hold all that the guest had written */
} Capture;

/* These wait. The first fails unless the sandbox has disks that can be copied. */
int capture_check(Sandbox *sandbox, Error *error);
/* Copies and syncs both disks. Gives up when either sandbox is stopped, or the caller has gone. */
int capture_run(Capture *capture, Error *error);

/* restore.c. A new set-up: `present`, fitted to disks that were copied under the set-up `then`. */
json_t *setup_rewind(const json_t *present, const json_t *then);
