/* One virtual machine, which knows no sandbox. */
#pragma once

#include "daemon/host/host.h"
#include "daemon/host/image.h"

typedef struct Vm {
        char id[ID_SIZE];
        uid_t uid; /* QEMU's uid and gid. The gate has the next. */
        bool kvm;
        bool vsock;
} Vm;

typedef struct VmBoot {
        unsigned cpus;
        uint64_t memory_bytes;
        const Image *image;
        const char *initrd;
        const char *disks_id; /* whose disks to boot, or NULL for the VM's own: see spare-disks.h */
} VmBoot;

/* Whether the processor offers KVM and the device opens. If not, `why` says which. Ignores the settings. */
bool host_offers_kvm(Error *why);
bool host_offers_vsock(void);
/* What programs can still get without swapping, in bytes. */
uint64_t host_available_memory(void);

/* Picks an id, free uids, the accelerator and the transport, and makes the VM's folder. */
int vm_prepare(Host *host, bool allow_kvm, Vm *vm, Error *error);
int vm_boot(Host *host, const Vm *vm, const VmBoot *boot, Error *error);
/* A pidfd of the VM's QEMU, or -ESRCH if there is none. Needs no answer from libvirt. */
int vm_watch(Host *host, const Vm *vm);
/* A socket to the guest agent, from one quick attempt. Over vsock this fails until the guest listens. */
int vm_dial(Host *host, const Vm *vm, Error *error);
/* Deletes a spare's own disks, which its guest has unmounted. Fails unless QEMU has let go of them. */
int vm_unplug_disks(Host *host, const Vm *vm, Error *error);
/* Gives it a sandbox's in their place. */
int vm_plug_disks(Host *host, const Vm *vm, const Image *image, const char *disks_id, Error *error);
/* Makes both disks at least this large. Never shrinks one. */
int vm_grow_disks(Host *host, const Vm *vm, uint64_t bytes, Error *error);
/* The last lines of the guest's console, as the guest wrote them. Never NULL. */
char *vm_console_tail(Host *host, const Vm *vm);

/* Kills the file servers, the gate and QEMU, and returns once they are dead. Quick, and needs no answer from libvirt.
 */
void vm_kill(Host *host, const Vm *vm);
/* The same, but waits only for the helpers. They are all of a VM's ways out, while QEMU has its memory to give back. */
void vm_cut_off(Host *host, const Vm *vm);
/* vm_kill(), and then the slow part: libvirt's domain and the folder. Accepts a VM at any stage of its making. */
void vm_remove(Host *host, const Vm *vm);
/* Every VM that has a folder, dead or alive. Removes folders that have no readable record. */
int vm_list(Host *host, Vm **vms, size_t *count, Error *error);

/* Starts the VM's sbx-gate, after killing one that is there. */
int gate_start(Host *host, const Vm *vm, Error *error);
/* Kills the gate, and waits until it is dead. */
int gate_kill(Host *host, const Vm *vm, Error *error);
/* A socket to the running gate, which only root can reach. Never blocks. */
int gate_dial(Host *host, const Vm *vm, Error *error);
