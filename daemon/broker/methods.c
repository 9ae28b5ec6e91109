#include "daemon/broker/methods.h"

#include "daemon/broker/check.h"
#include "daemon/broker/command.h"
#include "daemon/broker/dial-call.h"
#include "daemon/broker/oauth.h"
#include "daemon/broker/trace.h"
#include "proto/broker.h"
#include "proto/limits.h"

typedef struct Order {
        uint64_t version;
        Route route;
        const char *host;
        uint64_t port;
        const char *command;
        OAuth oauth;
} Order;

#define ROUTE_FIELD \
        { "route", RPC_OBJECT, RPC_REQUIRED, offsetof(Order, route), "The settings.", .fields = route_fields }

static const RpcField hello_fields[] = {
        { "version", RPC_UINT, RPC_REQUIRED, offsetof(Order, version), "What sbxd speaks." },
        { 0 },
};

static int hello(RpcCall *call, const void *params, json_t **result, Error *error) {
        *(bool *)rpc_call_userdata(call) = true;
        *result = json_pack("{si}", "version", BROKER_PROTOCOL_VERSION);
        return 0;
}

static const RpcField command_fields[] = {
        { "command", RPC_STRING, RPC_REQUIRED, offsetof(Order, command), "For /bin/sh." },
        ROUTE_FIELD,
        { 0 },
};

static int command_work(Job *job, const void *params, json_t **result, Error *error) {
        const Order *order = params;
        scoped_free char *output = NULL;
        job_allow_seconds(job, LIMIT_SECRET_FETCH_SECONDS);
        int r = command_run(job, order->command, &order->route, &output, error);
        if (r == 0)
                *result = json_pack("{ss}", "output", output);
        return r;
}

static int command(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, command_work, error);
}

static const RpcField refresh_fields[] = {
        { "oauth", RPC_OBJECT, RPC_REQUIRED, offsetof(Order, oauth), "The account.", .fields = oauth_fields },
        ROUTE_FIELD,
        { 0 },
};

static int refresh_work(Job *job, const void *params, json_t **result, Error *error) {
        const Order *order = params;
        job_allow_seconds(job, LIMIT_SECRET_FETCH_SECONDS);
        return oauth_refresh(job, &order->oauth, &order->route, result, error);
}

static int refresh(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, refresh_work, error);
}

static const RpcField check_fields[] = {
        { "host", RPC_STRING, RPC_OPTIONAL, offsetof(Order, host), "Without it, only the proxy is checked." },
        { "port", RPC_UINT, RPC_OPTIONAL, offsetof(Order, port), "Its port.", 0, UINT16_MAX },
        ROUTE_FIELD,
        { 0 },
};

static int check_work(Job *job, const void *params, json_t **result, Error *error) {
        const Order *order = params;
        *result = json_pack("{so}", "checks", check_way(job, &order->route, order->host, (uint16_t)order->port));
        return 0;
}

static int check(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, check_work, error);
}

const RpcMethod broker_methods[] = {
        { "broker.hello", hello, hello_fields, sizeof(Order) },
        { "dial", dial_call, dial_fields, sizeof(DialOrder) },
        { "command.run", command, command_fields, sizeof(Order) },
        { "oauth.refresh", refresh, refresh_fields, sizeof(Order) },
        { "path.trace", trace_paths, trace_fields, sizeof(TraceOrder) },
        { "check", check, check_fields, sizeof(Order) },
        { 0 },
};
