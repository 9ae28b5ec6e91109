/* Stands in for the gate's credentials, where the HTTP proxy is tested alone. The path chooses the verdict. */
#pragma once

#include <string.h>

#include "daemon/gate/credentials/exchange.h"

#define COLLECTED_MAX_BYTES (2 * MIB)

struct Exchange {
        void (*wake)(void *userdata);
        void *userdata;
        bool released;
        bool refuses_response;
};

static Exchange *waiting_exchange;
static unsigned live_exchanges;

Exchange *exchange_new(const ExchangeSite *site, void (*wake)(void *userdata), void *userdata) {
        Exchange *exchange = xnew(Exchange);
        *exchange = (Exchange){ .wake = wake, .userdata = userdata };
        live_exchanges++;
        return exchange;
}

void exchange_free(Exchange *exchange) {
        if (waiting_exchange == exchange)
                waiting_exchange = NULL;
        live_exchanges -= exchange != NULL;
        free(exchange);
}

static inline void release_waiting_exchange(void) {
        Exchange *exchange = ptr_move(&waiting_exchange);
        exchange->released = true;
        exchange->wake(exchange->userdata);
}

ExchangeVerdict exchange_request(Exchange *exchange, Head *request, struct evbuffer *body) {
        exchange->refuses_response = streq(request->path, "/unreadable");
        if (streq(request->path, "/refuse"))
                return (ExchangeVerdict){ EXCHANGE_REFUSE, 403, "not this path" };
        if (streq(request->path, "/wait") && !exchange->released) {
                waiting_exchange = exchange;
                return (ExchangeVerdict){ .action = EXCHANGE_WAIT };
        }
        if (streq(request->path, "/collect")) {
                if (!body || evbuffer_get_length(body) > COLLECTED_MAX_BYTES)
                        return (ExchangeVerdict){ .action = EXCHANGE_NEED_BODY, .body_max = COLLECTED_MAX_BYTES };
                scoped_free char *size = xasprintf("%zu", evbuffer_get_length(body));
                head_add(request, "seen", size);
        }
        return (ExchangeVerdict){ .action = EXCHANGE_FORWARD };
}

ExchangeVerdict exchange_response(Exchange *exchange, Head *response) {
        if (exchange->refuses_response && response->status >= 200)
                return (ExchangeVerdict){ EXCHANGE_REFUSE, 502, "not this response" };
        if (head_get(response, "echo"))
                head_set(response, "echo", "masked");
        return (ExchangeVerdict){ .action = EXCHANGE_FORWARD };
}

void exchange_response_body(Exchange *exchange, struct evbuffer *in, struct evbuffer *out, bool end) {
        evbuffer_add_buffer(out, in);
}
