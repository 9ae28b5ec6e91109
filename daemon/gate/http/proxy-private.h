/* A proxy is pumped: it reads both wires, lets its current phase move what it can, writes both wires, and goes round
 * until nothing changes. Phases are never entered from anywhere else, so nothing is freed under their feet. */
#pragma once

#include "daemon/gate/credentials/exchange.h"
#include "daemon/gate/http/proxy.h"
#include "daemon/gate/http/wire.h"

typedef struct Http1 Http1;
typedef struct Http2 Http2;

struct Proxy {
        ExchangeSite site;
        Tls *tls;
        Wire guest, origin;

        bool (*step)(Proxy *proxy); /* the phase; returns whether anything changed */
        bool hello_seen;
        Http1 *http1;
        Http2 *http2;
        size_t held; /* its part of LIMIT_HTTP_HELD_BYTES */

        struct event *again;
        struct event *deadline;
        const char *awaited; /* what the deadline is for */

        bool finished; /* only the guest's last bytes remain to be written */
        bool broken;   /* and then it gets a reset */
        bool over;
        char *fault;
        void (*done)(void *userdata, const char *fault);
        void *userdata;
};

/* proxy.c */
void proxy_schedule(Proxy *proxy);
/* Ends the connection unless `what` has arrived within LIMIT_HTTP_HEAD_SECONDS of the first call. NULL says it has. */
void proxy_await(Proxy *proxy, const char *what);
/* Says how much the connection now keeps in memory. Returns false if that is more than the gate can spare. */
bool proxy_hold(Proxy *proxy, size_t bytes);
/* The guest still gets what was written for it. Of several faults, the first counts. */
void proxy_finish(Proxy *proxy);
void proxy_fail(Proxy *proxy, const char *format, ...) PRINTF_LIKE(2, 3);

/* The phases. Each sets `step` to its successor. */
bool opening_step(Proxy *proxy);
void http1_start(Proxy *proxy);
void http1_free(Http1 *http1);
void http2_start(Proxy *proxy);
void http2_free(Http2 *http2);
