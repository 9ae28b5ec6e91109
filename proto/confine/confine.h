/* What the helpers that need nothing of the host do to themselves. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* Enters an empty read-only root, and becomes `uid`, with that gid, no groups and no capabilities. */
int confine_to_empty_world(uid_t uid, Error *error);
/* From now on, any system call but these kills the process. They are numbers from SCMP_SYS(). */
int confine_to_calls(const int *calls, size_t count, Error *error);
