/* An image that a builder sandbox is making. Its folder, IMAGES/.partial-NAME, is also the lock that keeps daemons
 * which share an image folder from building it twice. */
#pragma once

#include "daemon/host/image.h"

/* Returns the lock, or -EBUSY if another daemon has it. */
int image_draft_open(Host *host, const char *name, Error *error);
/* Makes the next generation of `name` from the root disk of a builder that has shut down, and from its parent's kernel.
 */
int image_draft_finish(Host *host, const char *name, const Image *parent, const char *disks_id, const json_t *details,
                       Image *image, Error *error);
/* Removes what is left of the draft, and closes the lock. */
void image_draft_close(Host *host, const char *name, int lock);
/* Removes the drafts that a killed sbxd left. */
void image_drafts_sweep(Host *host);
