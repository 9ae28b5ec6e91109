#include "daemon/host/cache-folder.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/process.h"

#define RETIRED ".full"
#define WALK_TIMEOUT_MS (10 * 60 * 1000)

static char *cache_path(Host *host, uid_t owner, const char *name, const char *suffix) {
        return xasprintf("%s/caches/%u/%s%s", host_settings(host)->state_dir, owner, name, suffix);
}

/* Only root can enter the folders above, so nobody on the host reaches what a guest writes, whatever its mode. */
int cache_folder_open(Host *host, const Owner *owner, const char *name, Folder *folder, Error *error) {
        scoped_free char *all = xasprintf("%s/caches", host_settings(host)->state_dir);
        scoped_free char *users = xasprintf("%s/%u", all, owner->uid);
        folder->path = cache_path(host, owner->uid, name, "");
        const char *const levels[] = { all, users, folder->path };
        for (size_t i = 0; i < N_ELEMENTS(levels); i++) {
                int r = files_make_folder(levels[i], 0700, error);
                if (r < 0)
                        return r;
        }
        folder->fd = open(folder->path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (folder->fd < 0 || fchownat(folder->fd, "", owner->uid, owner->gid, AT_EMPTY_PATH) < 0)
                return error_system(error, errno, "cannot open %s", folder->path);
        return 0;
}

int cache_folder_measure(Host *host, uid_t owner, const char *name, uint64_t *bytes, Error *error) {
        scoped_free char *path = cache_path(host, owner, name, "");
        scoped_fd output = memfd_create("output", MFD_CLOEXEC);
        if (output < 0)
                return error_system(error, errno, "cannot measure %s", path);

        ProcessSetup setup = {
                .argv = (const char *[]){ "du", "--summarize", "--one-file-system", "--block-size=1", path, NULL },
                .fds = (int[]){ -1, output, -1 },
                .n_fds = 3,
        };
        scoped_fd pidfd = process_spawn(&setup, NULL, error);
        if (pidfd < 0)
                return pidfd;
        if (!process_wait(pidfd, WALK_TIMEOUT_MS)) {
                process_signal(pidfd, SIGKILL);
                process_abandon(pidfd);
                return error_set(error, ETIMEDOUT, NULL, "measuring %s takes too long", path);
        }

        /* Its status is 1 if a file went away meanwhile, and the sum is good all the same. */
        process_reap(pidfd);
        scoped_free char *line = fd_read_tail(output, 2 * (size_t)PATH_MAX);
        char *end;
        uint64_t sum = strtoull(line, &end, 10);
        if (*end != '\t')
                return error_set(error, EIO, NULL, "du cannot measure %s", path);
        *bytes = sum;
        return 0;
}

int cache_folder_retire(Host *host, uid_t owner, const char *name, Error *error) {
        scoped_free char *path = cache_path(host, owner, name, ""), *retired = cache_path(host, owner, name, RETIRED);
        return rename(path, retired) < 0 ? error_system(error, errno, "cannot move %s aside", path) : 0;
}

int cache_folder_purge(Host *host, uid_t owner, const char *name, Error *error) {
        scoped_free char *retired = cache_path(host, owner, name, RETIRED);
        const char *argv[] = { "rm", "-rf", "--one-file-system", retired, NULL };
        return access(retired, F_OK) < 0 ? 0 : process_run(argv, WALK_TIMEOUT_MS, error);
}
