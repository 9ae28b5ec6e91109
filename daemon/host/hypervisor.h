/* All calls to libvirt. A domain is transient, and is named after its VM's random id, so daemons that share a libvirtd
 * never meet. */
#pragma once

#include "daemon/host/vm.h"

/* Opens libvirt, and returns words such as "libvirt 9.0.0, QEMU 7.2.22, embedded driver". */
int hypervisor_describe(Host *host, char **description, Error *error);
/* Clears up after an earlier sbxd. If that left VMs, also has libvirt opened, and does not wait for it. */
void hypervisor_take_over(Host *host, bool has_vms);
/* The security module that libvirt would confine a domain with: "apparmor", "selinux" or NULL. */
int hypervisor_security_module(Host *host, const char **module, Error *error);

/* Where the embedded driver puts QEMU's own output. A libvirtd keeps and rotates it elsewhere. */
char *hypervisor_log_path(Host *host, const Vm *vm);

/* Starts a domain, paused. */
int hypervisor_create(Host *host, const char *xml, Error *error);
int hypervisor_resume(Host *host, const Vm *vm, Error *error);
/* Stops the processors of a domain that has run, and flushes its disks. Either may be repeated. */
int hypervisor_suspend(Host *host, const Vm *vm, Error *error);
int hypervisor_continue(Host *host, const Vm *vm, Error *error);
/* Removes the embedded driver's files of a domain whose QEMU is dead. The driver leaves them if it is killed while it
 * starts or ends a domain, and its successor may then hang on them. */
void hypervisor_forget(Host *host, const Vm *vm);
/* Also removes its log. A domain that is not there is fine. */
int hypervisor_destroy(Host *host, const Vm *vm, Error *error);
int hypervisor_attach(Host *host, const Vm *vm, const char *xml, Error *error);
/* Only asks. A device that is not there is fine. */
int hypervisor_detach(Host *host, const Vm *vm, const char *alias, Error *error);
/* Asks, and waits for the guest to let go. -EBUSY if it has not in time. */
int hypervisor_release(Host *host, const Vm *vm, const char *alias, Error *error);
int hypervisor_grow_disk(Host *host, const Vm *vm, const char *target, uint64_t bytes, Error *error);
