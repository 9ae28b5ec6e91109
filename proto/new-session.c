#include "proto/new-session.h"

#include <signal.h>

int spawn_in_new_session(const char *path, const char *const *argv, const char *const *environment,
                         const posix_spawn_file_actions_t *actions, pid_t *pid) {
        sigset_t none, all;
        sigemptyset(&none);
        sigfillset(&all);
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigmask(&attributes, &none);
        posix_spawnattr_setsigdefault(&attributes, &all);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

        int r = posix_spawn(pid, path, actions, &attributes, (char *const *)argv, (char *const *)environment);
        posix_spawnattr_destroy(&attributes);
        return -r;
}
