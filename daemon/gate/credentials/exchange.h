/* One request and its response, in any version of HTTP: the proxy asks here what is to happen to them. */
#pragma once

#include <event2/buffer.h>

#include "daemon/gate/http/head.h"
#include "daemon/gate/monitor/meter.h"

typedef struct Exchange Exchange;

/* The connection. It outlives its exchanges. */
typedef struct ExchangeSite {
        Gate *gate;
        const char *host;
        uint16_t port;
        bool tls;     /* and the origin has proved its name */
        Meter *meter; /* may be NULL */
} ExchangeSite;

typedef enum ExchangeAction {
        EXCHANGE_FORWARD,   /* send the head as it now is */
        EXCHANGE_REFUSE,    /* answer the guest with `status` and `words`. The exchange has reported it. */
        EXCHANGE_WAIT,      /* ask again after `wake` */
        EXCHANGE_NEED_BODY, /* ask again once the body is whole, or longer than `body_max` */
} ExchangeAction;

typedef struct ExchangeVerdict {
        ExchangeAction action;
        unsigned status;
        const char *words; /* one line, valid until the next call */
        size_t body_max;
} ExchangeVerdict;

/* `wake` only schedules work, so it may be called from anywhere, and needlessly, until exchange_free(). */
Exchange *exchange_new(const ExchangeSite *site, void (*wake)(void *userdata), void *userdata);
void exchange_free(Exchange *exchange); /* at any point; accepts NULL */

/* Judges a request of which the origin has seen nothing, and may change its head, but not the fields that frame the
 * body. `body` is NULL until EXCHANGE_NEED_BODY asked for it, unless the request has none: then it is empty from the
 * start. It must stay as it is. If it is longer than `body_max` it may be only a part, and must be refused. */
ExchangeVerdict exchange_request(Exchange *exchange, Head *request, struct evbuffer *body);

/* For each head that the origin sends to a forwarded request: interim ones, the final one, and trailers (status 0). It
 * may change the head. The verdict is EXCHANGE_FORWARD, or for the final head EXCHANGE_REFUSE. */
ExchangeVerdict exchange_response(Exchange *exchange, Head *response);

/* Moves all of `in`, a piece of the response's body without its framing, to the end of `out`. It may change bytes but
 * not their number, and may hold some back until a later call; with `end` it holds back none. After status 101, all
 * that the origin sends comes through here. Move with evbuffer_add_buffer() where that can be done: it copies nothing.
 */
void exchange_response_body(Exchange *exchange, struct evbuffer *in, struct evbuffer *out, bool end);
