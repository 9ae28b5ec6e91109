/* Becomes the owner, for good. The broker runs the owner's own commands, so it keeps the host's files, network and
 * system calls, and gives up only what the owner does not have. */
#pragma once

#include "proto/error.h"

/* Each is in decimal, and the groups have commas between them. */
int become_owner(const char *uid, const char *gid, const char *groups, Error *error);
