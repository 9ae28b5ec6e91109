/* Starts a program that must not depend on the state of its caller. */
#pragma once

#include <spawn.h>

/* posix_spawn() in a new session, with no signal blocked or ignored. Returns 0 or a negative errno. */
int spawn_in_new_session(const char *path, const char *const *argv, const char *const *environment,
                         const posix_spawn_file_actions_t *actions, pid_t *pid);
