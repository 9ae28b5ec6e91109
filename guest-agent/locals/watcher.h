/* A local folder must be mounted before the program that made it goes on, and no file notification comes in time for
 * that. So a seccomp filter holds each call of a session that makes, removes or renames a folder, until a process
 * beside the session has looked at it. */
#pragma once

#include "guest-agent/view.h"

/* Forks the watcher, which leaves with the session's last process. Returns the socket for watcher_submit(). */
int watcher_start(const View *view);
/* As root: puts the calling process and all its children under that watcher. */
int watcher_submit(int socket_fd);
