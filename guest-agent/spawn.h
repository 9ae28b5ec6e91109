/* Starts the command of a session. Whatever goes wrong after the fork is the command's own failure: a message on its
 * standard error, and a status as from a shell. */
#pragma once

#include <jansson.h>

#include "guest-agent/tree.h"

typedef struct SessionParams {
        const char *id, *cwd, *join;
        json_t *command, *env;
        bool tty, root, detached;
        uint64_t rows, cols, timeout_ms;
} SessionParams;

/* The agent's ends, which do not block. Those that a session lacks are -1. */
typedef struct SessionFds {
        int input, output, error_output;
        int terminal; /* the command's end; held so that the command may close it and open it again */
} SessionFds;

pid_t spawn(const SessionParams *params, const Tree *tree, SessionFds *fds, Error *error);
