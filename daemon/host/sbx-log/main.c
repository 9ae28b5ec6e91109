/* sbx-log UID: becomes that user in an empty root, and keeps the last of standard input in the file that is standard
 * output. It is a process of its own because a console and a gate go on writing while sbxd is away.
 *
 * A guest can also make QEMU complain without end, to a file that libvirt will not let be a pipe. If standard error is
 * such a file, it is emptied whenever it has grown too large. */
#include <errno.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/bounded-log.h"
#include "proto/confine/confine.h"

#define TRIM_INTERVAL_S 2

static void trim(int signal_number) {
        int saved = errno;
        struct stat status;
        if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
            (status.st_size <= (off_t)BOUNDED_LOG_BYTES || ftruncate(STDERR_FILENO, 0) == 0))
                alarm(TRIM_INTERVAL_S);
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
        Error error;
        if (confine_to_empty_world(uid, &error) < 0 || confine_to_calls(calls, N_ELEMENTS(calls), &error) < 0) {
                fprintf(stderr, "sbx-log: %s\n", error.message);
                return 1;
        }
        trim(SIGALRM);
        bounded_log_copy(STDIN_FILENO, STDOUT_FILENO);
        return 0;
}
