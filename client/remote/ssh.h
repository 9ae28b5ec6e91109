/* Runs the user's own ssh, with the user's own settings, keys and known hosts. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

/* [USER@]HOST[:PORT], an ssh:// address, or a name from ~/.ssh/config. */
int ssh_check_host(const char *host, Error *error);

/* The terminal at which ssh could ask, or -1. */
int ssh_open_terminal(void);
/* Logs in, and leaves that login in the background, behind the socket `master`, for as long as it is used. Returns 1,
 * or 0 if the user's settings share a login that is there already. */
int ssh_log_in(const char *host, const char *master, int terminal, Error *error);

/* Starts `sbxctl remote serve` on the server, with `stream` as its input and output. ssh asks nothing, and leads a
 * process group. `socket` and `master` may be NULL. */
int ssh_serve(const char *host, const char *socket, const char *master, int stream, int complaints, pid_t *pid,
              Error *error);
