/* The spare: one VM of the most recently started image and size, which has booted on new disks and stands still. It
 * has no owner, policy or folder, and no row names it, so the next sbxd removes one that a killed sbxd has left. */
#pragma once

#include "daemon/core/sandbox.h"
#include "daemon/host/vm.h"

/* The image, processors and memory must be a sandbox's for the spare to serve it. */
typedef struct SpareKind {
        Image image;
        Resources resources;
        bool keeps_disks; /* otherwise it gets rid of them early, for a sandbox that has its own */
} SpareKind;

/* Waits, also for one that is still booting. Gives the spare away for good, running, with its gate and channel up.
 * Returns false if there is none that suits, and then removes the one that does not. `disk_bytes` is the size of the
 * spare's disks, or 0 if it has none. */
bool spare_take(Sandbox *sandbox, const Image *image, const char *initrd, Vm *vm, uint64_t *disk_bytes);
/* Has a spare of this kind booted soon, unless there is one. */
void spare_refill(Daemon *daemon, const SpareKind *kind);
/* Removes the spare, if there is one. None follows until the next start. */
void spare_drop(Daemon *daemon);
/* The same, if it lies over this image. */
void spare_drop_image(Daemon *daemon, const char *name);
bool spare_is_wanted(const Daemon *daemon);
/* Call when the settings have changed, or `daemon->spare_is_barred`. */
void spare_review(Daemon *daemon);
/* Whether a spare that was dropped may still be starting its QEMU. */
bool spare_is_leaving(void);
/* null, or its `state`. Every user may see this. */
json_t *spare_describe(const Daemon *daemon);
