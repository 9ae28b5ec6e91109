/* Runs virtiofsd on one folder. This process stays behind as PID 1 and keeps the log; when it ends, the kernel ends
 * everything in the namespace. A filter between server and folder would be a further child, started after
 * enter_view().
 *
 * The server gets a user namespace that maps only the owner. Root makes it, so the owner has no capabilities in it and
 * cannot trace or join the server. The mounts belong to the namespace outside, so the server cannot change them. */
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/host/bounded-log.h"
#include "daemon/host/sbx-share/sbx-share.h"
#include "daemon/host/share.h"
#include "daemon/host/virtiofsd.h"
#include "proto/io.h"

#define SERVER_FILES_MAX 1000000
#define STEP_TIMEOUT_MS (30 * 1000)

/* The server holds a descriptor for each inode that the guest has cached. Returns how many it may have. */
static rlim_t set_limits(void) {
        struct rlimit files = { SERVER_FILES_MAX, SERVER_FILES_MAX };
        if (setrlimit(RLIMIT_NOFILE, &files) < 0 && getrlimit(RLIMIT_NOFILE, &files) == 0) {
                files.rlim_cur = files.rlim_max;
                setrlimit(RLIMIT_NOFILE, &files);
        }
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
        return files.rlim_cur;
}

/* Parent and child take turns with empty messages. */
static int step_send(int fd, Error *error) {
        json_auto_t *empty = must(json_object());
        return order_send(fd, empty, -1, error);
}

static int step_await(int fd, Error *error) {
        json_auto_t *empty = NULL;
        return order_receive(fd, STEP_TIMEOUT_MS, &empty, NULL, error);
}

static int become_server(const Owner *owner, const VirtiofsdCommand *command, int parent, int output, Error *error) {
        int r = take_owner_groups(owner, error);
        if (r < 0)
                return r;
        if (unshare(CLONE_NEWUSER) < 0)
                return error_set(error, EIO, "The sysctl user.max_user_namespaces must allow one for each folder.",
                                 "cannot make a user namespace: %s", strerror(errno));

        r = step_send(parent, error);
        if (r == 0)
                r = step_await(parent, error);
        if (r == 0)
                r = confine_server(owner, error);
        if (r < 0)
                return r;

        /* Standard error is /dev/null so far, which this root does not have. */
        if (dup2(STDERR_FILENO, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
            dup2(output, STDERR_FILENO) >= 0)
                execve(command->argv[0], (char *const *)command->argv, (char *const[]){ NULL });
        return error_set(error, EIO, NULL, "cannot run %s: %s", command->argv[0], strerror(errno));
}

static int write_map(pid_t child, const char *name, unsigned id, Error *error) {
        scoped_free char *path = xasprintf("/proc/%d/%s", child, name), *line = xasprintf("%u %u 1\n", id, id);
        scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
        int r = fd < 0 ? -errno : write_all(fd, line, strlen(line));
        return r < 0 ? error_system(error, r, "cannot write the file server's %s", name) : 0;
}

static int release_server(const Owner *owner, pid_t pid, int child, Error *error) {
        int r = step_await(child, error);
        if (r == 0)
                r = write_map(pid, "uid_map", owner->uid, error);
        if (r == 0)
                r = write_map(pid, "gid_map", owner->gid, error);
        if (r == 0)
                r = seal_view(error);
        if (r == 0)
                r = drop_capabilities(error);
        if (r == 0)
                r = step_send(child, error);
        if (r < 0)
                return r;

        /* The socket closes at exec. Anything else on it is the reason why there was none. */
        char first;
        return recv(child, &first, 1, MSG_PEEK) == 0 ? 0 : step_await(child, error);
}

/* Returns a pipe with the server's output. */
static int start_server(const Owner *owner, const VirtiofsdCommand *command, Error *error) {
        int steps[2], output[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, steps) < 0 || pipe2(output, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot start the file server");
        scoped_fd child = steps[0];
        scoped_fd reader = output[0];

        pid_t pid = fork();
        if (pid == 0) {
                become_server(owner, command, steps[1], output[1], error);
                order_send_error(steps[1], error);
                _exit(1);
        }
        int r = pid < 0 ? error_system(error, errno, "cannot start the file server") : 0;
        close(steps[1]);
        close(output[1]);
        close(SHARE_LISTEN_FD); /* so that QEMU is refused, not kept waiting, if the server gives up */
        if (r == 0)
                r = release_server(owner, pid, child, error);
        return r < 0 ? r : fd_move(&reader);
}

int serve(const Owner *owner, json_t *order, Error *error) {
        bool rust;
        const char *program = virtiofsd_find(&rust);
        if (!program)
                return error_set(error, EIO, "Install the package virtiofsd, or qemu-system-common on Debian 12.",
                                 "virtiofsd is not installed");
        VirtiofsdCommand command;
        virtiofsd_command(program, rust, SHARE_LISTEN_FD, set_limits(), &command);

        int r = enter_view(SHARE_FOLDER_FD, json_is_true(json_object_get(order, "writable")), error);
        if (r < 0)
                return r;
        close(SHARE_FOLDER_FD); /* it leads to the host's own mount, and from there anywhere */

        scoped_fd output = start_server(owner, &command, error);
        if (output < 0)
                return output;
        r = step_send(ORDER_FD, error);
        if (r < 0)
                return r;
        close(ORDER_FD);

        bounded_log_copy(output, STDOUT_FILENO);
        wait(NULL);
        return 0;
}
