/* A proxy for origin.test:80 between two socket pairs. The test plays guest and origin. */
#pragma once

#include <unistd.h>

#include "daemon/gate/http/proxy.h"
#include "proto/limits.h"
#include "tests/unit/exchange-stand-in.h"
#include "tests/unit/loop.h"

static struct {
        struct event_base *base;
        Proxy *proxy;
        int guest, origin;
        char *fault;
} rig;

static inline void rig_on_done(void *userdata, const char *fault) {
        rig.fault = xstrdup(fault);
        proxy_free(ptr_move(&rig.proxy));
}

static inline int rig_stop(void **state) {
        if (!rig.base)
                return 0;
        proxy_free(ptr_move(&rig.proxy));
        fd_close(&rig.guest);
        fd_close(&rig.origin);
        free(ptr_move(&rig.fault));
        event_base_free(ptr_move(&rig.base));
        return live_exchanges == 0 ? 0 : -1;
}

static inline void rig_start(Tls *tls, const char *host) {
        assert_int_equal(rig_stop(NULL), 0);
        int guest[2], origin[2];
        socket_pair(guest);
        socket_pair(origin);
        rig.base = event_base_new();
        rig.guest = guest[0];
        rig.origin = origin[0];
        rig.proxy = proxy_start(&(ProxyOptions){ .base = rig.base,
                                                 .tls = tls,
                                                 .host = host,
                                                 .port = 80,
                                                 .guest_fd = guest[1],
                                                 .origin_fd = origin[1],
                                                 .done = rig_on_done });
}

/* All of the proxy's work is due at once, so a few turns without waiting finish it. */
static inline void rig_settle(void) {
        for (int i = 0; i < 20; i++)
                event_base_loop(rig.base, EVLOOP_NONBLOCK);
}

static inline void say(int fd, const char *text) {
        loop_send(rig.base, fd, text, strlen(text));
        rig_settle();
}

/* Everything that has arrived, until the next call. */
static inline const char *heard(int fd) {
        static char text[8192];
        rig_settle();
        ssize_t size = recv(fd, text, sizeof(text) - 1, 0);
        text[MAX(size, 0)] = '\0';
        return text;
}

static inline bool has_ended(int fd) {
        char byte;
        rig_settle();
        return recv(fd, &byte, 1, 0) == 0;
}

static inline void assert_holds(const char *text, const char *part) {
        if (!text || !strstr(text, part))
                fail_msg("'%s' is not in '%s'", part, text ? text : "(nothing)");
}

/* The guest hangs up, as it would on an error, so that the proxy need not wait for that. */
static inline void assert_fault(const char *words) {
        rig_settle();
        fd_close(&rig.guest);
        RUN_UNTIL(rig.base, !rig.proxy);
        assert_holds(rig.fault, words);
}

#define RIG_TEST(name) cmocka_unit_test_teardown(name, rig_stop)
