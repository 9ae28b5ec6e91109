/* For tests that turn an event loop. */
#pragma once

#include <errno.h>
#include <event2/event.h>
#include <setjmp.h>
#include <sys/socket.h>

#include "proto/util.h"

#include <cmocka.h>

#define RUN_UNTIL(base, condition)                                            \
        for (uint64_t deadline = now_monotonic_ms() + 30000; !(condition);) { \
                if (now_monotonic_ms() > deadline)                            \
                        fail_msg("never came true: %s", #condition);          \
                loop_turn(base);                                              \
        }

static inline void loop_wake(evutil_socket_t fd, short what, void *userdata) {
}

static inline void loop_turn(struct event_base *base) {
        struct event *limit = evtimer_new(base, loop_wake, NULL);
        evtimer_add(limit, &(struct timeval){ .tv_usec = 1000 });
        event_base_loop(base, EVLOOP_ONCE);
        event_free(limit);
}

/* Lets everything happen that needs no timer, before a test asserts that something did not. */
static inline void loop_settle(struct event_base *base) {
        for (int i = 0; i < 100; i++)
                loop_turn(base);
}

static inline void socket_pair(int fds[2]) {
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds), 0);
}

/* Writes everything to a non-blocking descriptor whose reader is in the loop. Returns false if that has closed. */
static inline bool loop_send(struct event_base *base, int fd, const void *data, size_t size) {
        for (size_t done = 0; done < size;) {
                ssize_t n = send(fd, (const char *)data + done, size - done, MSG_NOSIGNAL);
                if (n < 0 && errno != EAGAIN)
                        return false;
                if (n < 0)
                        loop_turn(base);
                else
                        done += (size_t)n;
        }
        return true;
}
