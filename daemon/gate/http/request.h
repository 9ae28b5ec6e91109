/* A request on its way to a verdict, in either version of HTTP. */
#pragma once

#include "daemon/gate/http/proxy-private.h"

typedef struct Request {
        Proxy *proxy;
        Exchange *exchange;
        bool waiting;    /* for the exchange to wake it */
        bool collecting; /* the exchange wants to see the body first */
        size_t body_max;
        bool continued; /* we said 100 Continue, so the origin's is not passed on */
} Request;

/* Checks that a head as it was parsed is meant for this connection's host, and gives it the form that head.h promises.
 * Returns 0, or the status with which to end the connection. */
unsigned request_check(const ExchangeSite *site, Head *head, bool host_required, Error *error);
int request_check_trailers(const Head *trailers, Error *error);

/* May be called at any time after request_check(), until it says to forward or refuse. `body` has what has come so far.
 * EXCHANGE_NEED_BODY is returned once, and only if the guest must now be told 100 Continue. */
ExchangeVerdict request_judge(Request *request, Head *head, struct evbuffer *body, bool complete);
void request_clear(Request *request);

/* Makes the gate's own answer. */
void refusal_make(unsigned status, const char *words, const Head *request, Head *response, struct evbuffer *body);
