/* Keeps the guests' clocks right. A guest has no time server, and counts no time while it or its host stands still. */
#pragma once

#include "daemon/core/machine.h"

/* From now on, every guest follows when the host wakes from sleep or its clock is set. */
int clocks_watch(Daemon *daemon, Error *error);
/* In the background. A guest that is away gets the time when it is back. */
void clock_correct(Machine *machine);
