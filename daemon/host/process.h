/* Starts programs from the threaded daemon, and knows them by pidfd, which no later process can inherit. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

#define PROCESS_PATH "PATH=/usr/sbin:/usr/bin:/sbin:/bin"

/* A child gets a session of its own, default signals, "/" as its folder, and no descriptors but these. */
typedef struct ProcessSetup {
        const char *const *argv; /* argv[0] is a path, or a name in the system's folders */
        const char *const *env;  /* NULL: only PATH and LC_ALL */
        const int *fds;          /* become 0, 1, 2, 3 and so on; -1 stands for /dev/null */
        size_t n_fds;
        bool as_init; /* PID 1 of a new namespace: once it has ended, so has all that it started */
} ProcessSetup;

/* Returns a pidfd. The child must later be given to process_reap() or process_abandon(). `pid` may be NULL. */
int process_spawn(const ProcessSetup *setup, pid_t *pid, Error *error);
/* Whether the process ended within the time. */
bool process_wait(int pidfd, unsigned timeout_ms);
/* Blocks until a child has ended. Returns its exit status, or 128 plus the signal. */
int process_reap(int pidfd);
/* Has a child reaped whenever it ends. The caller keeps `pidfd`. */
void process_abandon(int pidfd);
void process_signal(int pidfd, int signal_number);

/* Runs a program to its end. Any status but 0 is an error that quotes the last of its output. */
int process_run(const char *const *argv, unsigned timeout_ms, Error *error);
/* The path of a program in the system's folders, or NULL. */
char *process_find_program(const char *name);

/* A record names a process by boot, pid and start time, so that a later sbxd finds that process and no other. */
int process_record_write(const char *path, pid_t pid, Error *error);
/* A pidfd of the recorded process, or -ESRCH if it has ended or there is no record. */
int process_record_open(const char *path);
/* A pidfd of a process that has not ended, or -ESRCH. */
int process_open(pid_t pid);

typedef bool ProcessVisitor(pid_t pid, uid_t uid, void *userdata);
/* Calls `visit` with each process and its real uid, until that returns true. */
void process_each(ProcessVisitor *visit, void *userdata);
/* A pidfd of the process of this uid whose "cmdline" or "environ" holds `mark`, or -ESRCH. `pid` may be NULL. */
int process_search(uid_t uid, const char *file, const char *mark, pid_t *pid);

/* Starts a thread that takes no signals. Returns 0 or a negative errno. */
int thread_start_detached(void *(*body)(void *), void *argument);
