#include "daemon/host/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "proto/io.h"
#include "proto/new-session.h"

#define QUOTED_OUTPUT_BYTES 600

char *process_find_program(const char *name) {
        static const char *const folders[] = { "/usr/sbin", "/usr/bin", "/sbin", "/bin" };
        for (size_t i = 0; i < N_ELEMENTS(folders); i++) {
                scoped_free char *path = xasprintf("%s/%s", folders[i], name);
                if (access(path, X_OK) == 0)
                        return ptr_move(&path);
        }
        return NULL;
}

static void place_descriptors(posix_spawn_file_actions_t *actions, const ProcessSetup *setup) {
        int count = MAX((int)setup->n_fds, 3), spare = count;
        for (size_t i = 0; i < setup->n_fds; i++)
                spare = MAX(spare, setup->fds[i] + 1);

        /* By way of spare numbers, since one descriptor's target may be another's source. */
        for (int i = 0; i < (int)setup->n_fds; i++)
                if (setup->fds[i] >= 0)
                        posix_spawn_file_actions_adddup2(actions, setup->fds[i], spare + i);
        for (int i = 0; i < count; i++) {
                if (i < (int)setup->n_fds && setup->fds[i] >= 0)
                        posix_spawn_file_actions_adddup2(actions, spare + i, i);
                else
                        posix_spawn_file_actions_addopen(actions, i, "/dev/null", O_RDWR, 0);
        }
        /* Libraries on other threads do not all set close-on-exec. */
        posix_spawn_file_actions_addclosefrom_np(actions, count);
}

static int spawn(const char *program, const ProcessSetup *setup, pid_t *pid) {
        static const char *const clean_env[] = { PROCESS_PATH, "LC_ALL=C", NULL };
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        place_descriptors(&actions, setup);
        posix_spawn_file_actions_addchdir_np(&actions, "/");

        int r = spawn_in_new_session(program, setup->argv, setup->env ? setup->env : clean_env, &actions, pid);
        posix_spawn_file_actions_destroy(&actions);
        return r;
}

typedef struct InitSpawn {
        const char *program;
        const ProcessSetup *setup;
        pid_t *pid;
        int result;
} InitSpawn;

static void *spawn_init_thread(void *argument) {
        InitSpawn *job = argument;
        job->result = unshare(CLONE_NEWPID) < 0 ? -errno : spawn(job->program, job->setup, job->pid);
        return NULL;
}

/* The namespace for children belongs to a thread, so a thread is spent on it. */
static int spawn_init(const char *program, const ProcessSetup *setup, pid_t *pid) {
        InitSpawn job = { .program = program, .setup = setup, .pid = pid };
        pthread_t thread;
        int r = pthread_create(&thread, NULL, spawn_init_thread, &job);
        if (r != 0)
                return -r;
        pthread_join(thread, NULL);
        return job.result;
}

int process_spawn(const ProcessSetup *setup, pid_t *pid, Error *error) {
        const char *name = setup->argv[0];
        scoped_free char *program = strchr(name, '/') ? xstrdup(name) : process_find_program(name);
        if (!program)
                return error_set(error, EIO, "Run `sbxctl doctor` to see what this host lacks.", "%s is not installed",
                                 name);

        pid_t child = 0;
        int r = setup->as_init ? spawn_init(program, setup, &child) : spawn(program, setup, &child);
        if (r < 0)
                return error_set(error, EIO, NULL, "cannot start %s: %s", program, strerror(-r));

        /* The pid cannot be reused before it is reaped, which only we do. */
        int pidfd = pidfd_open(child, 0);
        if (pidfd < 0) {
                r = error_system(error, errno, "cannot watch %s", program);
                kill(child, SIGKILL);
                waitpid(child, NULL, 0);
                return r;
        }
        if (pid)
                *pid = child;
        return pidfd;
}

bool process_wait(int pidfd, unsigned timeout_ms) {
        return fd_wait_readable(pidfd, timeout_ms);
}

int process_reap(int pidfd) {
        siginfo_t info = { 0 };
        while (waitid(P_PIDFD, (id_t)pidfd, &info, WEXITED) < 0)
                if (errno != EINTR)
                        return -errno;
        return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

void process_signal(int pidfd, int signal_number) {
        pidfd_send_signal(pidfd, signal_number, NULL, 0);
}

/* libvirt waits for children of its own, so a SIGCHLD handler that reaps everything is not an option. */
static int abandoned = -1;

static void *reap_abandoned(void *unused) {
        for (;;) {
                struct epoll_event event;
                if (epoll_wait(abandoned, &event, 1, -1) != 1)
                        continue;
                epoll_ctl(abandoned, EPOLL_CTL_DEL, event.data.fd, NULL);
                process_reap(event.data.fd);
                close(event.data.fd);
        }
        return NULL;
}

int thread_start_detached(void *(*body)(void *), void *argument) {
        sigset_t all;
        sigfillset(&all);
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
        pthread_attr_setsigmask_np(&attributes, &all);
        pthread_t thread;
        int r = pthread_create(&thread, &attributes, body, argument);
        pthread_attr_destroy(&attributes);
        return -r;
}

void process_abandon(int pidfd) {
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        pthread_mutex_lock(&lock);
        if (abandoned < 0 && (abandoned = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
            thread_start_detached(reap_abandoned, NULL) < 0)
                fd_close(&abandoned);

        int copy = fcntl(pidfd, F_DUPFD_CLOEXEC, 3);
        struct epoll_event event = { .events = EPOLLIN, .data.fd = copy };
        if (epoll_ctl(abandoned, EPOLL_CTL_ADD, copy, &event) < 0)
                fd_close(&copy);
        pthread_mutex_unlock(&lock);
}

int process_run(const char *const *argv, unsigned timeout_ms, Error *error) {
        scoped_fd output = memfd_create("output", MFD_CLOEXEC);
        if (output < 0)
                return error_system(error, errno, "cannot run %s", argv[0]);

        ProcessSetup setup = { .argv = argv, .fds = (int[]){ -1, output, output }, .n_fds = 3 };
        scoped_fd pidfd = process_spawn(&setup, NULL, error);
        if (pidfd < 0)
                return pidfd;
        if (!process_wait(pidfd, timeout_ms)) {
                process_signal(pidfd, SIGKILL);
                process_abandon(pidfd);
                return error_set(error, ETIMEDOUT, NULL, "%s did not finish within %u s", argv[0], timeout_ms / 1000);
        }

        int status = process_reap(pidfd);
        if (status == 0)
                return 0;
        scoped_free char *words = fd_read_tail(output, QUOTED_OUTPUT_BYTES);
        if (strstr(words, "No space left on device"))
                return error_system(error, ENOSPC, "%s failed", argv[0]);
        return error_set(error, EIO, NULL, "%s failed with status %d: %s", argv[0], status, words);
}

int process_open(pid_t pid) {
        scoped_fd pidfd = pidfd_open(pid, 0);
        if (pidfd < 0)
                return errno == EINVAL || errno == ENOENT ? -ESRCH : -errno; /* the number is now a thread's */
        return process_wait(pidfd, 0) ? -ESRCH : fd_move(&pidfd);
}

/* "PID START-TIME BOOT-ID", or NULL if there is no such process. */
static char *process_identity(pid_t pid) {
        scoped_free char *path = xasprintf("/proc/%d/stat", pid), *stat = NULL, *boot = NULL;
        if (file_read(path, 4096, &stat, NULL, NULL) < 0 ||
            file_read("/proc/sys/kernel/random/boot_id", 64, &boot, NULL, NULL) < 0)
                return NULL;

        /* The name in field 2 may hold anything, so count from its end to field 22. */
        const char *field = strrchr(stat, ')');
        for (int i = 2; field && i < 22; i++)
                field = strchr(field + 1, ' ');
        return field ? xasprintf("%d %llu %s", pid, strtoull(field, NULL, 10), boot) : NULL;
}

int process_record_write(const char *path, pid_t pid, Error *error) {
        scoped_free char *identity = process_identity(pid);
        if (!identity)
                return error_set(error, ESRCH, NULL, "process %d ended as soon as it had started", pid);
        return file_replace(path, identity, strlen(identity), 0600, error);
}

int process_record_open(const char *path) {
        scoped_free char *record = NULL;
        int r = file_read(path, 256, &record, NULL, NULL);
        if (r < 0)
                return r == -ENOENT || r == -EMSGSIZE ? -ESRCH : r;

        /* Opened before it is compared, so that the pidfd cannot belong to a successor. */
        pid_t pid = (pid_t)strtol(record, NULL, 10);
        scoped_fd pidfd = process_open(pid);
        if (pidfd < 0)
                return pidfd;
        scoped_free char *identity = process_identity(pid);
        return streq(identity, record) ? fd_move(&pidfd) : -ESRCH;
}

static bool read_real_uid(pid_t pid, uid_t *uid) {
        scoped_free char *path = xasprintf("/proc/%d/status", pid), *status = NULL;
        const char *line = file_read(path, MIB, &status, NULL, NULL) < 0 ? NULL : strstr(status, "\nUid:");
        if (line)
                *uid = (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10);
        return line;
}

void process_each(ProcessVisitor *visit, void *userdata) {
        DIR *listing = opendir("/proc");
        if (!listing)
                return;
        for (const struct dirent *entry; (entry = readdir(listing));) {
                pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
                uid_t uid;
                if (pid > 0 && read_real_uid(pid, &uid) && visit(pid, uid, userdata))
                        break;
        }
        closedir(listing);
}

typedef struct Search {
        uid_t uid;
        const char *file, *mark;
        pid_t pid;
        int pidfd;
} Search;

static bool search_visit(pid_t pid, uid_t uid, void *userdata) {
        Search *search = userdata;
        if (uid != search->uid)
                return false;

        scoped_fd pidfd = process_open(pid);
        scoped_free char *path = xasprintf("/proc/%d/%s", pid, search->file), *text = NULL;
        size_t size;
        if (pidfd < 0 || file_read(path, MIB, &text, &size, NULL) < 0 ||
            !memmem(text, size, search->mark, strlen(search->mark)))
                return false;
        search->pid = pid;
        search->pidfd = fd_move(&pidfd);
        return true;
}

int process_search(uid_t uid, const char *file, const char *mark, pid_t *pid) {
        Search search = { .uid = uid, .file = file, .mark = mark, .pidfd = -ESRCH };
        process_each(search_visit, &search);
        if (pid)
                *pid = search.pid;
        return search.pidfd;
}
