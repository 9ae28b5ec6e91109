#include "daemon/broker/mcp/caller.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define ASIDE_MS 1500 /* less than the broker has for its own end */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, Caller) joined;

int caller_init(Caller *caller, Job *job, const Server *server, const Route *route, Error *error) {
        *caller = (Caller){ *server, *route, job, NO_DEADLINE, job->cancel_fd, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
        return caller->wake_fd < 0 ? error_system(error, errno, "sbx-broker cannot take more work") : 0;
}

void caller_clear(Caller *caller) {
        pthread_mutex_lock(&lock);
        if (ptr_move(&caller->group))
                LIST_REMOVE(caller, link);
        pthread_mutex_unlock(&lock);
        fd_close(&caller->wake_fd);
}

Caller caller_aside(const Server *server, const Route *route) {
        return (Caller){ *server, *route, NULL, now_monotonic_ms() + ASIDE_MS, -1, -1 };
}

void caller_allow_seconds(Caller *caller, unsigned seconds) {
        caller->deadline = now_monotonic_ms() + seconds * UINT64_C(1000);
}

int caller_check(const Caller *caller, Error *error) {
        if (poll(&(struct pollfd){ caller->cancel_fd, POLLIN }, 1, 0) > 0)
                return error_set(error, ECANCELED, NULL, "the call was cancelled");
        if (caller->stopped)
                return error_set(error, ENOTCONN, NULL, "the server was stopped");
        if (now_monotonic_ms() >= caller->deadline)
                return error_set(error, ETIMEDOUT, NULL, "the server did not answer in time");
        return 0;
}

int caller_patience_ms(const Caller *caller, int wait_ms) {
        uint64_t now = now_monotonic_ms(), left = caller->deadline > now ? caller->deadline - now : 0;
        return caller->stopped ? 0 : (int)MIN(left, wait_ms < 0 ? INT32_MAX : (uint64_t)wait_ms);
}

int caller_wait(Caller *caller, int wait_ms, Error *error) {
        struct pollfd fds[] = { { caller->wake_fd, POLLIN }, { caller->cancel_fd, POLLIN } };
        if (poll(fds, N_ELEMENTS(fds), caller_patience_ms(caller, wait_ms)) > 0 && fds[0].revents)
                eventfd_read(caller->wake_fd, &(eventfd_t){ 0 });
        return caller_check(caller, error);
}

void caller_wake(Caller *caller) {
        eventfd_write(caller->wake_fd, 1);
}

void caller_join(Caller *caller, const void *group) {
        pthread_mutex_lock(&lock);
        caller->group = group;
        LIST_INSERT_HEAD(&joined, caller, link);
        pthread_mutex_unlock(&lock);
}

static void callers_tell(const void *group, bool stop) {
        pthread_mutex_lock(&lock);
        Caller *caller;
        LIST_FOREACH(caller, &joined, link) {
                if (caller->group != group)
                        continue;
                if (stop)
                        caller->stopped = true;
                caller_wake(caller);
        }
        pthread_mutex_unlock(&lock);
}

void callers_wake(const void *group) {
        callers_tell(group, false);
}

void callers_stop(const void *group) {
        callers_tell(group, true);
}
