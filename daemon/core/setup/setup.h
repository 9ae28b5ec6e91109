/* The parts of a sandbox's set-up that take effect in its running guest: local folders, caches and init. */
#pragma once

#include "daemon/core/machine.h"

int setup_check(const json_t *setup, Error *error);
/* Waits, and needs the sandbox's lock. Call it once the set-up or the workspace has changed. */
int setup_apply(Sandbox *sandbox, const Owner *owner, Error *error);
/* Waits. The last step of setting a guest up, once its folders are there. */
int setup_tell_guest(Machine *machine, Error *error);
