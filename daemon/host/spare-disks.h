/* The new disks on which a spare VM boots. They lie beside the sandboxes' disks, so that a rename hands them over.
 * libvirt knows them through a link in the VM's folder, which follows them. */
#pragma once

#include "daemon/host/vm.h"

bool spare_disks_have_room(Host *host);
int spare_disks_create(Host *host, const Vm *vm, const Image *image, uint64_t bytes, Error *error);

/* They are handed over in two steps. The first gives the home disk, and a root disk that has never been booted, as
 * disks_create_root() would: a used one must not be there before the database knows of it. The second gives the root
 * disk that the VM has. With `durable`, each waits until that would survive a power cut. */
int spare_disks_offer(Host *host, const Vm *vm, const char *disks_id, bool durable, Error *error);
int spare_disks_give(Host *host, const Vm *vm, const char *disks_id, bool durable, Error *error);

/* Removes those that have not been handed over. */
void spare_disks_remove(Host *host, const Vm *vm);
/* Removes those of every spare that an earlier sbxd has left. */
void spare_disks_sweep(Host *host);
