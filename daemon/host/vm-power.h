/* What lets a later sbxd know why a VM stands still, and what a VM takes of the host. All of these block. */
#pragma once

#include "daemon/host/vm.h"

typedef enum VmMark {
        VM_PAUSED, /* by its owner */
        VM_FROZEN, /* by sbxd, for a moment */
} VmMark;

/* The mark is there whenever the processors may be stopped. It stays after a time-out, since QEMU stops them first and
 * only then waits for its devices. */
int vm_suspend(Host *host, const Vm *vm, VmMark mark, Error *error);
int vm_continue(Host *host, const Vm *vm, Error *error);
bool vm_has_mark(const Host *host, const Vm *vm, VmMark mark);
/* A guest that was told to shut down takes no more work, so the next sbxd must know, and finish the stop. */
int vm_note_halting(const Host *host, const Vm *vm, Error *error);
bool vm_was_halting(const Host *host, const Vm *vm);

typedef struct VmUse {
        bool known;
        uint64_t age_ms; /* so all zeros are the use at its start */
        uint64_t cpu_ms, memory_bytes;
} VmUse;

/* Of its QEMU, as the host's kernel has it. */
VmUse vm_use(Host *host, const Vm *vm);
/* Really taken by all in a sandbox's folder but the two disks and the ledgers, such as snapshots and kept roots. */
uint64_t disks_kept_bytes(const Host *host, const char *id);
