/* Snapshots of a sandbox's two disks, going back to one, and clones. No row names a snapshot: its folder is its record,
 * see host/snapshots.h. All but the last of these wait. */
#pragma once

#include "daemon/core/machine.h"

/* `name` may be NULL, and is then made up. A running guest stands still while its disks are copied. */
int snapshot_take(Sandbox *sandbox, const Caller *caller, const char *name, const char *label, json_t **description,
                  Error *error);
int snapshot_list(Sandbox *sandbox, json_t **list, Error *error);
int snapshot_remove(Sandbox *sandbox, const char *name, Error *error);
/* Fails with -EBUSY if anybody's snapshot lies over the image. */
int snapshots_check_image(Daemon *daemon, uid_t caller, const char *image, Error *error);

/* A NULL `name` is the newest. A running sandbox is started again. With `force`, also if that ends sessions. */
int sandbox_restore(Sandbox *sandbox, const Caller *caller, const char *name, bool force, Error *error);
/* Completes a restore that was interrupted, if there is one. Needs the lock. */
int restore_finish(Sandbox *sandbox, Error *error);

/* From the source's present disks, unless `snapshot` names one. Gives a reference to the clone, which is stopped. */
int sandbox_clone(Sandbox *source, const Caller *caller, const char *name, const char *snapshot, Sandbox **clone,
                  Error *error);
/* At a boot: has the guest of a clone drop what still identifies its source. */
int clone_tell_guest(Machine *machine, Error *error);

/* Clears up what a killed sbxd was doing to this sandbox. */
void snapshots_adopt(Sandbox *sandbox);
