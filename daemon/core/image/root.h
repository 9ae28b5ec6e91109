/* Which image a sandbox's root disk lies over, and making either of its disks anew. All of these wait. */
#pragma once

#include "daemon/core/sandbox.h"
#include "daemon/host/vm.h"

/* The image for its next start: the one that it has, unless it has none or its choice has changed. Then it is one for
 * which a root disk was set aside, or else the newest, which is built if need be. */
int root_choose_image(Sandbox *sandbox, const Caller *caller, Image *image, Error *error);
/* Gives a stopped, locked sandbox the disks to boot that image with. For another image, it sets its root disk aside. */
int root_prepare(Sandbox *sandbox, const Caller *caller, const Image *image, Error *error);

/* The same for a sandbox that has no disks yet, which gets those that its spare VM has booted on. */
int root_take_over(Sandbox *sandbox, const Image *image, const Vm *spare, Error *error);
/* Whether a guest has booted on the root disk. Does not wait. */
bool root_is_used(DisksUsage usage);

typedef struct Reset {
        bool root, home;
        bool keep;  /* the root disk changes as it does at a start: it is set aside, not deleted */
        bool force; /* also if that ends sessions */
} Reset;

/* Leaves the sandbox stopped. A new root disk lies over the newest image of its choice. */
int sandbox_reset(Sandbox *sandbox, const Caller *caller, const Reset *reset, Error *error);
