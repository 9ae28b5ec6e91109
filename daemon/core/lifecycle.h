/* Starting, stopping and removing a sandbox. */
#pragma once

#include "daemon/core/machine.h"

/* These wait. sandbox_start() also waits for a running sandbox's guest, and shares again what it has lost. */
int sandbox_start(Sandbox *sandbox, const Caller *caller, Error *error);
/* `by` and `detail` are for the audit log. */
void sandbox_stop(Sandbox *sandbox, const char *by, const char *detail);
int sandbox_stop_and_lock(Sandbox *sandbox, const char *by, const char *detail, Sandbox **lock, Error *error);
int sandbox_remove(Sandbox *sandbox, const char *by, Error *error);

/* Its QEMU has ended unasked. */
void sandbox_lose_machine(Machine *machine);
/* Ends whatever lasts only as long as a VM: requests, sessions, shares and passing grants. */
void sandbox_settle(Sandbox *sandbox);
/* Call when a session begins or ends, and when `held` or the state changes: an idle sandbox stops after a while, and
 * an idle ephemeral one goes. */
void sandbox_review_idleness(Sandbox *sandbox);
