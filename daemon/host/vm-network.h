/* A VM's network: a tap in a namespace that has no way out. A helper, sbx-net, makes and holds it, in two steps. It
 * ends each by sending NET_DONE or the words of an error on its standard input, a socket.
 *
 * 1. It makes the tap in the host's namespace, down, where libvirt can open it.
 * 2. Sent QEMU's pid, it moves the tap and brings it up. If the socket closes instead, it deletes the tap. */
#pragma once

#include "daemon/host/vm.h"

#define NET_DONE "done"
#define NET_NAMES_FD 3 /* where sbx-net keeps the memory in which gates note the addresses that they made up */

char *vm_tap_name(const Vm *vm);
/* Step 1. Returns the socket, which the caller closes. */
int vm_network_begin(const Host *host, const Vm *vm, Error *error);
/* Step 2. */
int vm_network_finish(int control, pid_t qemu, Error *error);

/* A pidfd of the VM's sbx-net, or -ESRCH. */
int vm_network_watch(const Host *host, const Vm *vm);
/* What a gate needs. -ESRCH if the VM has no network: it is older than this sbxd, or its sbx-net was killed. */
int vm_network_open(const Host *host, const Vm *vm, int *namespace_fd, int *names_fd, Error *error);
