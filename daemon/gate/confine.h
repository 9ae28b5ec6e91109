/* How the gate gives up what it does not need. Each step is for good. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* For a gate whose VM has no namespace for it to join. */
int confine_to_no_network(Error *error);
/* Leaves the host's files, and root. Needs to be root. */
int confine_process(uid_t uid, Error *error);
/* From here on, any system call but the listed ones kills the process. */
int confine_system_calls(Error *error);
