/* Root disks that a change of tools has set aside, in the folder of their sandbox's disks. Each is of use only over the
 * very image that it was made for, so it is named for that image and the time of its build. All of these block. */
#pragma once

#include "daemon/host/image.h"

/* The root disk, which lies over `image`, stays in place until it is replaced. */
int kept_root_add(Host *host, const char *id, const Image *image, Error *error);
bool kept_root_exists(Host *host, const char *id, const Image *image);
/* If one is kept for this image, it becomes the root disk. */
int kept_root_restore(Host *host, const char *id, const Image *image, Error *error);
/* Removes those whose image is gone. */
void kept_roots_prune(Host *host, const char *id);
int kept_roots_remove(Host *host, const char *id, Error *error);
/* Really taken on the host. */
uint64_t kept_roots_bytes(Host *host, const char *id);
