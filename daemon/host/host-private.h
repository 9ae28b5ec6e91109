/* What the files of this layer share. */
#pragma once

#include <pthread.h>

#include "daemon/host/vm.h"

struct Host {
        HostSettings settings;
        pthread_mutex_t uid_lock; /* held from picking a VM's uids until they are in its record */
};

#define DISK_FILE_ROOT "root.qcow2"
#define DISK_FILE_DRAFT "root.raw" /* in its place, for a builder */
#define DISK_FILE_HOME "home.qcow2"
#define DISK_DRAFTS "drafts" /* a folder for root alone, there only while a disk is being made */
#define IMAGE_DETAILS_FILE "details.json"
#define VM_DISKS_LINK "disks" /* see spare-disks.h */
#define VM_CHANNEL_SOCKET "qemu/channel.sock"

/* Each returns a new string. An empty `name` gives the folder itself. */
char *vm_path(const Host *host, const Vm *vm, const char *name);
char *disks_path(const Host *host, const char *id, const char *name);
char *initrd_path(const Host *host, const Image *image);
char *helper_path(const Host *host, const char *name);

/* The size that a disk really gets when asked for `bytes`. */
uint64_t disks_round(uint64_t bytes);
/* Keeps holes, and shares blocks where the file system can. */
int disk_copy(const char *from, const char *to, Error *error);
/* Gives a disk to the VM's uid. */
int disks_lend(const char *path, const Vm *vm, Error *error);
/* Opens a user's own image to the VM's uid, until the descriptor is given to image_take_back(). */
int image_lend(const Image *image, const Vm *vm, int *loan, Error *error);
void image_take_back(const Image *image, int loan);
/* Has an sbx-log under `uid` keep the last of what `source` gives, in a file of the VM's folder. It also keeps
 * the file `trimmed` small, unless that is -1. */
int vm_keep_log(const Host *host, const Vm *vm, const char *name, int source, int trimmed, uid_t uid, Error *error);
/* A pidfd of the VM's gate, or -ESRCH. */
int gate_watch(const Host *host, const Vm *vm);
/* The group through which a QEMU opens /dev/kvm, or `otherwise` if it needs none. */
gid_t kvm_group(gid_t otherwise);

/* How long a killed process gets to be gone. Only one that is stuck in the kernel needs more than a moment. */
#define KILL_WAIT_MS 15000
