/* Runs virtiofsd on one folder, behind a guard if the order has one. This process stays behind as PID 1 and keeps the
 * log. It ends when the server does, or soon after the guard, and the kernel then ends everything in the namespace. */
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/host/bounded-log.h"
#include "daemon/host/sbx-share/sbx-share.h"
#include "daemon/host/share.h"
#include "daemon/host/virtiofsd.h"
#include "proto/confine/confine.h"
#include "proto/limits.h"

#define SERVER_FILES_MAX LIMIT_SHARE_FILES
#define UNPLUG_SECONDS 10

static int log_source = -1; /* the pipe with the children's output */
static pid_t server_pid;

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

static int become_server(const Owner *owner, const VirtiofsdCommand *command, int parent, int output, Error *error) {
        int r = child_enter_namespace(owner, parent, error);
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

static int release_server(const Owner *owner, pid_t pid, int child, Error *error) {
        int r = child_map_owner(owner, pid, child, error);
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

static int start_server(const Owner *owner, const VirtiofsdCommand *command, int output, Error *error) {
        int steps[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, steps) < 0)
                return error_system(error, errno, "cannot start the file server");
        scoped_fd child = steps[0];

        pid_t pid = server_pid = fork();
        if (pid == 0) {
                become_server(owner, command, steps[1], output, error);
                order_send_error(steps[1], error);
                _exit(1);
        }
        int r = pid < 0 ? error_system(error, errno, "cannot start the file server") : 0;
        close(steps[1]);
        close(SHARE_LISTEN_FD); /* so that QEMU is refused, not kept waiting, if the server gives up */
        return r < 0 ? r : release_server(owner, pid, child, error);
}

/* Copying the log then stops at what has been written. */
static void stop_copying(int signal_number) {
        int saved = errno;
        fcntl(log_source, F_SETFL, O_NONBLOCK);
        errno = saved;
}

/* Without its guard the server reaches nothing. It gets time to be unplugged, since a guest would hang on a request
 * that nobody answers. */
static void on_child_ended(int signal_number) {
        int saved = errno;
        siginfo_t server = { 0 }, any = { 0 };
        waitid(P_PID, (id_t)server_pid, &server, WEXITED | WNOHANG | WNOWAIT);
        waitid(P_ALL, 0, &any, WEXITED | WNOHANG | WNOWAIT);
        if (server.si_pid)
                stop_copying(0);
        else if (any.si_pid)
                alarm(UNPLUG_SECONDS);
        errno = saved;
}

static int keep_log(Error *error) {
        static const int calls[] = { BOUNDED_LOG_CALLS, SCMP_SYS(fcntl), SCMP_SYS(waitid), SCMP_SYS(wait4) };
        sigaction(SIGALRM, &(struct sigaction){ .sa_handler = stop_copying }, NULL);
        sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = on_child_ended, .sa_flags = SA_RESTART }, NULL);
        int r = confine_to_calls(calls, N_ELEMENTS(calls), error);
        if (r < 0)
                return r;
        on_child_ended(0);
        bounded_log_copy(log_source, STDOUT_FILENO);
        return 0;
}

static int start_children(const Owner *owner, json_t *order, const VirtiofsdCommand *command, Error *error) {
        const json_t *guard = json_object_get(order, "guard");
        scoped_fd device = guard ? guard_open_device(error) : -1;
        if (guard && device < 0)
                return device;
        int r = enter_view(SHARE_FOLDER_FD, json_is_true(json_object_get(order, "writable")), error);
        if (r < 0)
                return r;

        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot start the file server");
        close(SHARE_FOLDER_FD); /* it leads to the host's own mount, and from there anywhere */
        log_source = ends[0];
        scoped_fd output = ends[1];

        if (guard)
                r = guard_start(owner, guard, device, output, error);
        fd_close(&device);
        return r < 0 ? r : start_server(owner, command, output, error);
}

int serve(const Owner *owner, json_t *order, Error *error) {
        bool rust;
        const char *program = virtiofsd_find(&rust);
        if (!program)
                return error_set(error, EIO, "Install the package virtiofsd, or qemu-system-common on Debian 12.",
                                 "virtiofsd is not installed");
        VirtiofsdCommand command;
        virtiofsd_command(program, rust, SHARE_LISTEN_FD, set_limits(), &command);
        if (json_object_get(json_object_get(order, "guard"), "file"))
                virtiofsd_forbid_caching(rust, &command);

        int r = start_children(owner, order, &command, error);
        if (r == 0)
                r = step_send(ORDER_FD, error);
        if (r < 0)
                return r;
        close(ORDER_FD);

        r = keep_log(error);
        if (r < 0)
                return r;
        wait(NULL);
        _exit(EXIT_SUCCESS); /* free() may make other system calls */
}
