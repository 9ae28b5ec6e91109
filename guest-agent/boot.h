/* From the initramfs to a usable root file system. */
#pragma once

#include "proto/error.h"

#define BOOT_ROOT "/sysroot"

/* Ends with the root disk mounted at BOOT_ROOT. If that disk fails, here or later, /dev, /proc, /sys and /run are still
 * there, so that the agent can tell the host why. */
int boot(Error *error);
/* Unmounts both disks. */
int boot_release_disks(Error *error);
/* Makes the root disk the root. If it was released, waits for the next one. */
int boot_enter_root(Error *error);
