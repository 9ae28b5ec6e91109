/* Who uses an image. Daemons may share an image folder, so each claims an image for each of its sandboxes, with a link
 * to that sandbox's disks. A claim counts for as long as they exist. */
#pragma once

#include "daemon/host/disk-set.h"
#include "daemon/host/image.h"

/* Fails with -ENOENT if the image has been removed meanwhile. */
int image_claim(Host *host, const Image *image, const char *disks_id, Error *error);
/* The same, for as long as the snapshot's folder exists. */
int image_claim_for_snapshot(Host *host, const Image *image, DiskSet snapshot, Error *error);
void image_release(Host *host, const char *name, const char *disks_id);
/* Takes back the images that a killed sbxd had opened to a VM's uid. */
void image_loans_sweep(Host *host);
/* Fails with -EBUSY if it is claimed. */
int image_remove(Host *host, const Image *image, Error *error);
