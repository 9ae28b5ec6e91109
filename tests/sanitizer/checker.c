/* Lets the end-to-end tests hear the sanitizers of a process that is confined, and that never exits by itself.
 *
 * Reports go to a file that was mapped before main(), which takes no system call. Leaks are looked for by a thread that
 * was started before main(). Capabilities, the root folder and a seccomp filter belong to a thread, so this one keeps
 * the /proc, clone() and ptrace() that LeakSanitizer needs, while the program's own confine themselves as ever. That
 * thread is a way out of the confinement: such a build is for tests alone. */
#include "tests/sanitizer/checker.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/securebits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define FOLDER "/run/sbx-sanitizer" /* made by tests/isolate */
#define REPORT_BYTES 65536

/* Declared here, since each compiler has these headers in a folder of its own. */
/* NOLINTBEGIN(*-reserved-identifier, cert-dcl*) */
int __lsan_do_recoverable_leak_check(void);
void __sanitizer_symbolize_pc(void *address, const char *format, char *text, size_t size);
/* NOLINTEND(*-reserved-identifier, cert-dcl*) */

static char *report;
static atomic_size_t reported;
static sem_t ready;

const char *__ubsan_default_options(void) {
        return "color=never:symbolize=0";
}

/* Runs inside the sanitizers, so it calls nothing that they watch. */
__attribute__((no_sanitize("address", "undefined"))) void __sanitizer_on_print(const char *text) {
        for (size_t at; report && *text && (at = reported++) < REPORT_BYTES; text++)
                report[at] = *text;
}

struct sockaddr_un checker_address(pid_t pid) {
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        snprintf(address.sun_path, sizeof(address.sun_path), FOLDER "/%d.sock", pid);
        return address;
}

/* Both sanitizers read /proc at their first report, for which a gate would be killed before it had said a word. */
static void rehearse_reports(void) {
        volatile int largest = INT_MAX;
        largest = largest + 1;
        char module[PATH_MAX];
        if (strstr(__asan_default_options(), "symbolize=0"))
                __sanitizer_symbolize_pc(__builtin_return_address(0), "%m", module, sizeof(module));
}

static void map_report(void) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), FOLDER "/%s.%d.report", program_invocation_short_name, getpid());
        int fd = open(path, O_RDWR | O_CREAT, 0600);
        if (fd < 0 || ftruncate(fd, REPORT_BYTES) < 0)
                abort();
        report = mmap(NULL, REPORT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (report == MAP_FAILED)
                abort();
        close(fd);
}

static void *serve(void *unused) {
        /* Descriptors of its own, which the program neither sees nor closes. */
        if (close_range(0, UINT_MAX, CLOSE_RANGE_UNSHARE) < 0 || open("/dev/null", O_RDWR) != 0 || dup2(0, 1) < 0 ||
            dup2(0, 2) < 0)
                abort();
        /* The C library changes the uid of every thread. */
        if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0L, 0L, 0L) < 0)
                abort();
        prctl(PR_SET_NAME, "leak-checker", 0L, 0L, 0L);
        rehearse_reports();
        map_report();

        struct sockaddr_un address = checker_address(getpid());
        unlink(address.sun_path);
        int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(listener, 8) < 0)
                abort();
        sem_post(&ready);

        for (int leaked = 0;;) {
                int asker = accept(listener, NULL, NULL);
                if (asker < 0)
                        continue;
                leaked = leaked || __lsan_do_recoverable_leak_check();
                close(asker);
        }
        return NULL;
}

__attribute__((constructor)) static void checker_start(void) {
        if (access(FOLDER, W_OK) < 0)
                return;
        sigset_t all, before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        sem_init(&ready, 0, 0);
        pthread_t thread;
        if (pthread_create(&thread, NULL, serve, NULL) != 0)
                abort();
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        while (sem_wait(&ready) < 0)
                continue;
}
