/* What a running sandbox takes of the host. It is measured only when somebody asks, and never by the guest. */
#pragma once

#include "daemon/core/machine.h"

/* Waits. */
void use_measure(Sandbox *sandbox);
/* As of the last measurement, with the share of a processor since the one before, or else since the VM's start. Null
 * without a VM. */
json_t *use_describe(const Sandbox *sandbox);
/* Waits. Gives a running guest the larger disks that its settings name. If that fails, its next start does it. */
void disks_grow_live(Sandbox *sandbox);
