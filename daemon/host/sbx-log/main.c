/* sbx-log UID: becomes that user in an empty root, and keeps the last of standard input in the file that is standard
 * output. It is a process of its own because a console and a gate go on writing while sbxd is away.
 *
 * A guest can also make QEMU complain without end, to a file that libvirt will not let be a pipe. If standard error is
 * such a file, it is emptied whenever it has grown too large. */
#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/bounded-log.h"
#include "proto/confine/confine.h"

#define TRIM_DELAY_S 2

/* Raises SIGIO at the first write to standard error since it was last read. Without it, the file is polled. */
static volatile sig_atomic_t writes = -1;

/* -1 if standard error is no file. */
static off_t size_of_trimmed(void) {
        struct stat status;
        return fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

/* A user gets only so many inotify instances, so this one counts as the VM's and not as root's. */
static int writes_watch(uid_t uid) {
        if (seteuid(uid) < 0)
                return -1;
        scoped_fd fd = inotify_init1(0);
        if (seteuid(0) < 0 || fd < 0 || fcntl(fd, F_SETOWN, getpid()) < 0 ||
            fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK) < 0 || inotify_add_watch(fd, "/proc/self/fd/2", IN_MODIFY) < 0)
                return -1;
        return fd_move(&fd);
}

static void trim_soon(int signal_number) {
        alarm(TRIM_DELAY_S);
}

static void trim(int signal_number) {
        int saved = errno;
        struct inotify_event events[4];
        bool watched = writes >= 0 && (read(writes, events, sizeof(events)) > 0 || errno == EAGAIN);
        off_t size = size_of_trimmed();
        bool fits = size <= (off_t)BOUNDED_LOG_BYTES || ftruncate(STDERR_FILENO, 0) == 0;
        if (size >= 0 && fits && !watched)
                alarm(TRIM_DELAY_S);
        errno = saved;
}

int main(int argc, char **argv) {
        uid_t uid = argc == 2 ? (uid_t)strtoul(argv[1], NULL, 10) : 0;
        if (uid == 0 || uid == (uid_t)-1) {
                fputs("sbx-log is started by sbxd.\n", stderr);
                return 2;
        }
        static const int calls[] = { BOUNDED_LOG_CALLS, SCMP_SYS(fstat), SCMP_SYS(newfstatat) };
        sigaction(SIGALRM, &(struct sigaction){ .sa_handler = trim, .sa_flags = SA_RESTART }, NULL);
        sigaction(SIGIO, &(struct sigaction){ .sa_handler = trim_soon, .sa_flags = SA_RESTART }, NULL);
        if (size_of_trimmed() >= 0)
                writes = writes_watch(uid);
        Error error;
        if (confine_to_empty_world(uid, &error) < 0 || confine_to_calls(calls, N_ELEMENTS(calls), &error) < 0) {
                fprintf(stderr, "sbx-log: %s\n", error.message);
                return 1;
        }
        trim(SIGALRM);
        bounded_log_copy(STDIN_FILENO, STDOUT_FILENO);
        return 0;
}
