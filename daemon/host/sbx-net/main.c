/* sbx-net TAP UID: started by sbxd as root. daemon/host/vm-network.h has the steps. It is a process of its own so that
 * it can clear up after an sbxd that was killed halfway, and hold the namespace without a mount. */
#include <fcntl.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "daemon/host/sbx-net/sbx-net.h"
#include "daemon/host/vm-network.h"
#include "proto/confine/confine.h"
#include "proto/guest.h"
#include "proto/io.h"

#define CONTROL_FD STDIN_FILENO

/* Sealed, so that a gate can neither grow it nor cut it short under the next gate. */
static int make_names(Error *error) {
        int fd = memfd_create("names", MFD_ALLOW_SEALING);
        if (fd < 0 || ftruncate(fd, GATE_NAMES_BYTES) < 0 ||
            fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 || dup2(fd, NET_NAMES_FD) < 0)
                return error_system(error, errno, "cannot make the table of names");
        if (fd != NET_NAMES_FD)
                close(fd);
        return 0;
}

static void say(const char *words) {
        write_all(CONTROL_FD, words, strlen(words));
}

/* Returns a pidfd. sbxd checks after our answer that this QEMU still lives, so the pid cannot have been another's. */
static int await_qemu(Error *error) {
        say(NET_DONE);
        pid_t pid;
        if (read(CONTROL_FD, &pid, sizeof(pid)) != sizeof(pid))
                return error_set(error, ECANCELED, NULL, "sbxd has given up");
        int pidfd = pidfd_open(pid, 0);
        return pidfd < 0 ? error_system(error, errno, "cannot watch QEMU") : pidfd;
}

/* All that is left is to answer sbxd, and to wait. */
static int give_up_root(uid_t uid, Error *error) {
        static const int calls[] = { SCMP_SYS(write), SCMP_SYS(close),           SCMP_SYS(poll),
                                     SCMP_SYS(ppoll), SCMP_SYS(restart_syscall), SCMP_SYS(exit_group) };
        int r = confine_to_empty_world(uid, error);
        return r < 0 ? r : confine_to_calls(calls, N_ELEMENTS(calls), error);
}

/* Returns a pidfd of QEMU. */
static int set_up(const char *name, uid_t uid, Tap *tap, Error *error) {
        int r = make_names(error);
        if (r == 0)
                r = tap_create(name, tap, error);
        if (r == 0)
                r = steering_enter(error);
        if (r < 0)
                return r;

        scoped_fd qemu = await_qemu(error);
        r = qemu < 0 ? qemu : tap_pull_in(tap, name, error);
        if (r == 0)
                r = give_up_root(uid, error);
        return r < 0 ? r : fd_move(&qemu);
}

int main(int argc, char **argv) {
        uid_t uid = argc == 3 ? (uid_t)strtoul(argv[2], NULL, 10) : 0;
        if (uid == 0 || uid == (uid_t)-1) {
                fputs("sbx-net is started by sbxd.\n", stderr);
                return 2;
        }
        signal(SIGPIPE, SIG_IGN);

        Tap tap = { .fd = -1 };
        Error error;
        int qemu = set_up(argv[1], uid, &tap, &error);
        if (qemu < 0) {
                tap_delete(&tap);
                say(error.message);
                return EXIT_FAILURE;
        }
        say(NET_DONE);
        close(CONTROL_FD);
        while (poll(&(struct pollfd){ .fd = qemu, .events = POLLIN }, 1, -1) < 0 && errno == EINTR)
                continue;
        _exit(EXIT_SUCCESS); /* the libraries' exit handlers would make other system calls */
}
