/* Starts a program of the owner's, in the broker's empty folder, and in a process group of its own. */
#pragma once

#include <sys/types.h>

#include "daemon/broker/route.h"

/* The variables that every such program gets, as an object. */
json_t *program_environment(const Route *route);
/* `fds` become its three standard streams; -1 leaves one as the broker's. Returns 0 or a negative errno. */
int program_start(const char *path, const char *const *argv, json_t *environment, const int fds[3], pid_t *pid);
