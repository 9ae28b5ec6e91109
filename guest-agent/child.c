#include "guest-agent/child.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "proto/io.h"
#include "proto/log.h"

#define SHARED_FD_BASE 2048
#define RETRY_INTERVAL_US 10000

typedef struct Watch {
        LIST_ENTRY(Watch) link;
        pid_t pid;
        ChildEnded *ended;
        void *userdata;
} Watch;

typedef struct Job {
        pid_t pid;
        Error *error; /* shared with the child */
        struct event *deadline;
        JobDone *done;
        void *userdata;
} Job;

static LIST_HEAD(, Watch) watches;
static void (*after_reaping)(void);

void child_watch(pid_t pid, ChildEnded *ended, void *userdata) {
        Watch *watch = xnew(Watch);
        *watch = (Watch){ .pid = pid, .ended = ended, .userdata = userdata };
        LIST_INSERT_HEAD(&watches, watch, link);
}

static Watch *watch_take(pid_t pid) {
        Watch *watch;
        LIST_FOREACH(watch, &watches, link)
                if (watch->pid == pid) {
                        LIST_REMOVE(watch, link);
                        return watch;
                }
        return NULL;
}

void child_unwatch(pid_t pid) {
        free(watch_take(pid));
}

static void on_child_signal(evutil_socket_t fd, short what, void *userdata) {
        struct signalfd_siginfo info;
        if (read(fd, &info, sizeof(info)) < 0)
                return;

        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
                scoped_free Watch *watch = watch_take(pid);
                if (watch)
                        watch->ended(status, watch->userdata);
        }
        after_reaping();
}

void children_init(void (*reaped)(void)) {
        /* With no handler installed, the kernel drops every other signal that is sent to PID 1. */
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGCHLD);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
        event_add(must(event_new(agent_loop, fd, EV_READ | EV_PERSIST, on_child_signal, NULL)), NULL);
        after_reaping = reaped;
}

bool children_remain(void) {
        siginfo_t info;
        return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

int job_share_fd(int fd) {
        scoped_fd original = fd;
        return fcntl(original, F_DUPFD_CLOEXEC, SHARED_FD_BASE);
}

static void job_finish(Job *job, bool failed) {
        Error error = *job->error;
        if (job->done)
                job->done(failed ? &error : NULL, job->userdata);
        else if (failed)
                log_warning("%s", error.message);
        munmap(job->error, sizeof(Error));
        event_free(job->deadline);
        free(job);
}

static void on_job_ended(int status, void *userdata) {
        Job *job = userdata;
        if (WIFSIGNALED(status))
                error_format(job->error, EIO, NULL, "a process of the guest agent got signal %d", WTERMSIG(status));
        job_finish(job, status != 0);
}

static void on_job_deadline(evutil_socket_t fd, short what, void *userdata) {
        Job *job = userdata;
        if (job->pid > 0) {
                kill(job->pid, SIGKILL);
                child_unwatch(job->pid);
                error_format(job->error, ETIMEDOUT, NULL, "a file system in the guest does not answer");
        }
        job_finish(job, true);
}

void job_start(JobWork *work, JobDone *done, void *userdata, uint64_t timeout_ms) {
        void *shared = mmap(NULL, sizeof(Error), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        Job *job = xnew(Job);
        *job = (Job){ .error = must(shared == MAP_FAILED ? NULL : shared), .done = done, .userdata = userdata };
        job->deadline = must(evtimer_new(agent_loop, on_job_deadline, job));

        job->pid = fork();
        if (job->pid == 0) {
                close_range(STDERR_FILENO + 1, SHARED_FD_BASE - 1, 0);
                _exit(work(userdata, job->error) < 0);
        }
        if (job->pid < 0)
                error_format_errno(job->error, errno, "cannot start a process in the guest");
        else
                child_watch(job->pid, on_job_ended, job);
        timer_start(job->deadline, job->pid < 0 ? 0 : timeout_ms);
}

int retry_for(uint64_t ms, JobWork *attempt, void *userdata, Error *error) {
        uint64_t deadline = now_monotonic_ms() + ms;
        int r;
        while ((r = attempt(userdata, error)) == -EAGAIN && now_monotonic_ms() < deadline)
                usleep(RETRY_INTERVAL_US);
        return r;
}

void process_reset(void) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        signal(SIGPIPE, SIG_DFL);
        knob_write("/proc/self/oom_score_adj", "0");

        /* The usual soft limit, which programs that use select() rely on. */
        struct rlimit limit;
        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = FD_SETSIZE;
        setrlimit(RLIMIT_NOFILE, &limit);
}

int knob_write(const char *path, const char *value) {
        scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
        return fd < 0 ? -errno : write_all(fd, value, strlen(value));
}

char *knob_read(const char *path) {
        char *text;
        size_t size;
        if (file_read(path, 16 * MIB, &text, &size, NULL) < 0)
                return NULL;
        if (size > 0 && text[size - 1] == '\n')
                text[size - 1] = '\0';
        return text;
}
