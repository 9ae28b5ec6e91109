/* Pausing. A paused sandbox is SANDBOX_RUNNING, and its machine is `paused` and not `connected`. Whatever needs the
 * guest then fails at once, and the guest catches up as it does after a broken link. */
#pragma once

#include "daemon/core/machine.h"

/* These wait. */
int sandbox_pause(Sandbox *sandbox, Error *error);
int sandbox_resume(Sandbox *sandbox, Error *error);

/* Waits. Stops the processors for a moment, with QEMU's writes flushed. Nobody sees it as paused, and if sbxd dies, the
 * next lets it go on. The caller holds the sandbox's lock until machine_thaw(), which follows every success, sets the
 * guest's clock, and leaves a paused machine paused. */
int machine_freeze(Machine *machine, Error *error);
void machine_thaw(Machine *machine);

/* Waits. Lets a paused guest run, so that it can flush its disks. */
void machine_wake_to_stop(Machine *machine);
/* Finishes what the last sbxd did or began. */
void pause_adopt(Machine *machine);

static inline bool sandbox_is_paused(const Sandbox *sandbox) {
        return sandbox->machine && sandbox->machine->paused;
}

static inline int refuse_paused(const Sandbox *sandbox, Error *error) {
        return error_set(error, EBUSY, "`sbxctl resume` lets it go on.", "'%s' is paused", sandbox->name);
}
