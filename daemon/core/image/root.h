/* Which image a sandbox's root disk lies over, and making either of its disks anew. All of these wait. */
#pragma once

#include "daemon/core/sandbox.h"

/* The image for its next start: the one that it has, unless it has none or its choice has changed. Builds if need be.
 */
int root_choose_image(Sandbox *sandbox, const Caller *caller, Image *image, Error *error);
/* Gives a stopped, locked sandbox the disks to boot that image with. Says so if this costs it its root disk. */
int root_prepare(Sandbox *sandbox, const Caller *caller, const Image *image, Error *error);

typedef struct Reset {
        bool root, home;
        bool force; /* also if that ends sessions */
} Reset;

/* Leaves the sandbox stopped. A new root disk lies over the newest image of its choice. */
int sandbox_reset(Sandbox *sandbox, const Caller *caller, const Reset *reset, Error *error);
