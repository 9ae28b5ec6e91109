/* At its start sbxd compares the database with what is on the host: it takes up the VMs that are alive, and ends what
 * nobody owns. */
#pragma once

#include "daemon/core/daemon.h"

/* Blocks, so call it before the loop runs. */
int daemon_adopt(Daemon *daemon, Error *error);
