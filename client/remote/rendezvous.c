#include "client/remote/rendezvous.h"

#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "client/personal/encoding.h"
#include "client/remote/remote.h"
#include "proto/io.h"
#include "proto/new-session.h"
#include "proto/portable.h"

/* A socket's path has about 100 bytes, and ssh adds 17 to the one that it is given. */
#define RUNTIME_FOLDER_BYTES 48

char *rendezvous_name(void) {
        scoped_free char *digest = digest_of(remote_address(), strlen(remote_address()));
        return xasprintf("%.16s", digest);
}

static bool is_ours(const char *path, struct stat *status) {
        return lstat(path, status) == 0 && S_ISDIR(status->st_mode) && status->st_uid == geteuid();
}

static char *folder_choose(void) {
        const char *runtime = getenv("XDG_RUNTIME_DIR");
        struct stat status;
        if (runtime && *runtime == '/' && strlen(runtime) <= RUNTIME_FOLDER_BYTES && !strpbrk(runtime, "%$") &&
            text_is_utf8(runtime) && is_ours(runtime, &status))
                return xasprintf("%s/sbx-remote", runtime);
        return xasprintf("/tmp/sbx-remote-%lu", (unsigned long)geteuid());
}

int rendezvous_path(const char *suffix, char **path, Error *error) {
        scoped_free char *folder = folder_choose(), *name = rendezvous_name();
        struct stat status;
        if (mkdir(folder, 0700) < 0 && errno != EEXIST)
                return error_system(error, errno, "cannot make %s", folder);
        /* Whoever can reach these sockets acts as the user, and whoever can replace them reads the user's secrets. */
        if (!is_ours(folder, &status) || (status.st_mode & 077))
                return error_set(error, EEXIST, "Remove it, or set XDG_RUNTIME_DIR to a folder of yours.",
                                 "%s is not a folder that only you can use", folder);
        *path = xasprintf("%s/%s%s", folder, name, suffix);
        return 0;
}

int rendezvous_lock(const char *suffix, Error *error) {
        scoped_free char *path = NULL;
        int r = rendezvous_path(suffix, &path, error);
        if (r < 0)
                return r;
        scoped_fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        while (fd >= 0 && (r = flock(fd, LOCK_EX)) < 0 && errno == EINTR)
                continue;
        return fd < 0 || r < 0 ? error_system(error, errno, "cannot lock %s", path) : fd_move(&fd);
}

/* Above the numbers that it is to get in the carrier, so that one cannot land on the other. */
static int listen_at(const char *suffix, Error *error) {
        scoped_free char *path = NULL;
        int r = rendezvous_path(suffix, &path, error);
        scoped_fd fd = r < 0 ? r : unix_listen(path, 0600, error);
        if (fd < 0)
                return fd;
        r = fcntl(fd, F_DUPFD_CLOEXEC, CARRIER_CONTROL_FD + 1);
        return r < 0 ? error_system(error, errno, "cannot listen on %s", path) : r;
}

static int spawn(const char *const *words, int data, int control, pid_t *pid) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
        posix_spawn_file_actions_adddup2(&actions, data, CARRIER_DATA_FD);
        posix_spawn_file_actions_adddup2(&actions, control, CARRIER_CONTROL_FD);

        int r = spawn_in_new_session(words[0], words, (const char *const *)environ, &actions, pid);
        posix_spawn_file_actions_destroy(&actions);
        return r;
}

/* The sockets listen before the carrier runs, so nobody has to wait for it. */
static int carrier_start(Error *error) {
        scoped_free char *program = own_program_path();
        if (!program)
                return error_set(error, ENOENT, NULL, "cannot find sbxctl's own program");
        scoped_fd data = listen_at(RENDEZVOUS_DATA, error);
        scoped_fd control = data < 0 ? data : listen_at(RENDEZVOUS_CONTROL, error);
        if (control < 0)
                return control;

        scoped_free char *host = xasprintf("--host=%s", remote_host());
        scoped_free char *socket = remote_socket() ? xasprintf("--socket=%s", remote_socket()) : NULL;
        pid_t pid;
        int r = spawn((const char *[]){ program, host, "remote", "carry", socket, NULL }, data, control, &pid);
        if (r < 0)
                return error_system(error, r, "cannot start %s", program);
        while (waitpid(pid, NULL, 0) < 0 && errno == EINTR)
                continue;
        return 0;
}

int rendezvous_reach_carrier(Error *error) {
        scoped_free char *path = NULL;
        int r = rendezvous_path(RENDEZVOUS_CONTROL, &path, error);
        if (r < 0 || (r = unix_connect(path, NULL)) >= 0)
                return r;

        scoped_fd lock = rendezvous_lock(".lock", error);
        if (lock < 0)
                return lock;
        if ((r = unix_connect(path, NULL)) >= 0)
                return r;
        r = carrier_start(error);
        return r < 0 ? r : unix_connect(path, error);
}
