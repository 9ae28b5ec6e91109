/* Carries one HTTP connection between the guest and an origin, plain or inside TLS that it opens, and puts each request
 * and response before credentials/exchange.h. Both sides speak the same version of HTTP. */
#pragma once

#include <event2/event.h>

#include "daemon/gate/http/tls.h"
#include "daemon/gate/monitor/meter.h"

typedef struct Proxy Proxy;

typedef struct ProxyOptions {
        struct event_base *base;
        Gate *gate;       /* only handed on to exchanges */
        Tls *tls;         /* NULL for plain HTTP: 1.x, or 2 if the guest starts with that version's preface */
        const char *host; /* what the guest asked for */
        uint16_t port;
        Meter *meter; /* optional; must outlive the proxy */

        int guest_fd; /* both are taken over, and must not block */
        int origin_fd;
        const void *sniffed; /* what was read from guest_fd already, if anything */
        size_t sniffed_size;

        /* Called once, from the loop, when the connection is over, and must call proxy_free(). `fault` is NULL after an
         * ordinary end, or else valid UTF-8 for the audit log. */
        void (*done)(void *userdata, const char *fault);
        void *userdata;
} ProxyOptions;

Proxy *proxy_start(const ProxyOptions *options);
/* Closes both sockets. Before `done`, that cuts the connection, and `done` is not called. */
void proxy_free(Proxy *proxy);
