/* The method `dial`. */
#pragma once

#include "daemon/broker/route.h"
#include "proto/rpc.h"

typedef struct DialOrder {
        const char *host;
        uint64_t port;
        bool lan;
        Route route;
} DialOrder;

extern const RpcField dial_fields[];

void dials_open(struct event_base *base);
RpcHandler dial_call;
