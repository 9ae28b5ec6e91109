/* Builds a layer inside a builder: an ephemeral sandbox with no folders and no secrets, whose root disk becomes the
 * image. The builder of a shared layer is root's, so that no user can enter it or add to its rules. */
#pragma once

#include "daemon/core/image/build.h"

/* Waits. Fills build->image. */
int builder_run(ImageBuild *build, Error *error);
/* At the start of sbxd: removes the builders and drafts that the last one left. */
void builders_sweep(Daemon *daemon);
/* The size of a builder's disk, and so of the root disk over a shared image that one has built. */
uint64_t builder_disk_bytes(const Config *config);
