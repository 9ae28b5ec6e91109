/* A share: one virtiofsd that serves one folder as its owner, and one device on the VM. The share's id is its tag. */
#pragma once

#include <jansson.h>

#include "daemon/host/folder.h"
#include "daemon/host/vm.h"

/* What a guarded share needs. Both are borrowed. */
typedef struct ShareGuard {
        int ledger_fd;  /* a regular file, open for reading and writing */
        json_t *policy; /* the parameters of policy.set */
} ShareGuard;

/* Starts the file server on the pinned folder, behind a guard unless that is NULL. A single file needs a guard.
 * Returns a pidfd, which covers both. */
int share_start(Host *host, const Vm *vm, const char *id, const Owner *owner, const Folder *folder, bool writable,
                const ShareGuard *guard, Error *error);
/* A new connection to the share's guard, without waiting. -ENOENT if the share has no guard. */
int share_dial_guard(Host *host, const Vm *vm, const char *id, Error *error);
int share_plug(Host *host, const Vm *vm, const char *id, Error *error);
/* Asks the guest to let go of the device, and does not wait for it. The file server leaves when the guest has. */
int share_unplug(Host *host, const Vm *vm, const char *id, Error *error);
/* The same, and waits for the guest to let go: -EBUSY if it does not. The id may come from the guest. */
int share_release(Host *host, const Vm *vm, const char *id, Error *error);
/* Gives the file server `grace_ms` to leave, kills it, waits until all of it is dead, and removes its files. Needs no
 * answer from libvirt or the guest. Accepts a share at any stage of its making. */
int share_kill(Host *host, const Vm *vm, const char *id, unsigned grace_ms, Error *error);
/* A pidfd of the file server, or -ESRCH. */
int share_watch(Host *host, const Vm *vm, const char *id);
/* Every share of this VM that has files, dead or alive. */
int share_list(Host *host, const Vm *vm, char (**ids)[ID_SIZE], size_t *count, Error *error);

/* The host's virtiofsd, and whether it is the one written in Rust. NULL if there is none. */
const char *virtiofsd_find(bool *rust);
