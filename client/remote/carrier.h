/* The background process that shares one SSH link among a user's commands, and listens on their ports. */
#pragma once

#include "proto/error.h"

/* Takes the sockets that rendezvous.h names. Returns at once in the process that was started, and in the carrier once
 * it has been idle or was told to end. */
int carrier_run(Error *error);
