/* From the initramfs to a usable root file system. */
#pragma once

#include "proto/error.h"

/* If the root disk fails, /dev, /proc, /sys and /run are still there, so that the agent can tell the host why. */
int boot(Error *error);
