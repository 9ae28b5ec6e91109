/* sbxd ends a helper with a signal. Here it first lets that helper look for leaks. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/host/files.h"
#include "proto/io.h"
#include "tests/sanitizer/checker.h"

#define CHECK_MS 3000 /* a helper that a test has stopped never answers */

/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*) */
int __real_pidfd_send_signal(int pidfd, int signal_number, siginfo_t *info, unsigned flags);
int __wrap_pidfd_send_signal(int pidfd, int signal_number, siginfo_t *info, unsigned flags);
/* NOLINTEND(*-reserved-identifier, cert-dcl*) */

const char *__asan_default_options(void) {
        return CHECKER_OPTIONS;
}

static void await_check(int pidfd) {
        scoped_free char *path = xasprintf("/proc/self/fdinfo/%d", pidfd), *text = NULL;
        const char *line = file_read(path, 4 * KIB, &text, NULL, NULL) < 0 ? NULL : strstr(text, "\nPid:");
        if (!line)
                return;
        struct sockaddr_un address = checker_address((pid_t)strtol(line + strlen("\nPid:"), NULL, 10));
        scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
                fd_wait_readable(fd, CHECK_MS);
}

int __wrap_pidfd_send_signal(int pidfd, int signal_number, siginfo_t *info, unsigned flags) {
        if (signal_number == SIGKILL || signal_number == SIGTERM)
                await_check(pidfd);
        return __real_pidfd_send_signal(pidfd, signal_number, info, flags);
}
