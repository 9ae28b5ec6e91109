/* Each processor has a software counter of its task switches, which sends SIGIO when it overflows. */
#include "guest-agent/activity.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest-agent/agent.h"

/* A request to a file server takes at least two. */
#define SWITCHES 256

static struct {
        bool tried;
        int *counters;
        size_t count; /* 0 unless every processor has one */
        void (*stirred)(void);
} activity;

static void counters_order(unsigned long order) {
        for (size_t i = 0; i < activity.count; i++)
                ioctl(activity.counters[i], order, 0);
}

static void on_overflow(evutil_socket_t fd, short what, void *userdata) {
        struct signalfd_siginfo info;
        void (*stirred)(void) = activity.stirred;
        if (read(fd, &info, sizeof(info)) < 0 || !stirred)
                return;
        counters_order(PERF_EVENT_IOC_DISABLE);
        activity.stirred = NULL;
        stirred();
}

static int counter_open(int processor) {
        struct perf_event_attr wish = { .size = sizeof(wish),
                                        .type = PERF_TYPE_SOFTWARE,
                                        .config = PERF_COUNT_SW_CONTEXT_SWITCHES,
                                        .sample_period = SWITCHES,
                                        .disabled = 1 };
        scoped_fd fd = (int)syscall(SYS_perf_event_open, &wish, -1, processor, -1, PERF_FLAG_FD_CLOEXEC);
        return fd < 0 || fcntl(fd, F_SETOWN, getpid()) < 0 || fcntl(fd, F_SETFL, O_ASYNC) < 0 ? -errno : fd_move(&fd);
}

static void activity_start(void) {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGIO);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        scoped_fd fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
        if (fd < 0)
                return;

        size_t processors = (size_t)sysconf(_SC_NPROCESSORS_CONF), opened = 0;
        scoped_free int *counters = xcalloc(processors, sizeof(int));
        while (opened < processors && (counters[opened] = counter_open((int)opened)) >= 0)
                opened++;
        if (opened < processors) {
                while (opened > 0)
                        fd_close(&counters[--opened]);
                return;
        }
        activity.counters = ptr_move(&counters);
        activity.count = processors;
        event_add(must(event_new(agent_loop, fd_move(&fd), EV_READ | EV_PERSIST, on_overflow, NULL)), NULL);
}

bool activity_await(void (*stirred)(void)) {
        if (!activity.tried)
                activity_start();
        activity.tried = true;
        activity.stirred = stirred;
        counters_order(PERF_EVENT_IOC_ENABLE);
        return activity.count > 0;
}
