#include "daemon/broker/mcp/methods.h"

#include "daemon/broker/mcp/discover.h"
#include "daemon/broker/mcp/tools.h"
#include "daemon/broker/mcp/watch.h"
#include "proto/limits.h"

typedef struct Order {
        const char *instance;
        Server server;
        Route route;
        const char *name;
        json_t *arguments;
        const char *redirect_uri, *client_id;
} Order;

static const RpcField text = { .type = RPC_STRING };

static const RpcField server_fields[] = {
        { "command", RPC_LIST, RPC_OPTIONAL, offsetof(Server, command), "What to run.", 1, .item = &text },
        { "env", RPC_MAP, RPC_OPTIONAL, offsetof(Server, env), "Its variables.", .item = &text },
        { "url", RPC_STRING, RPC_OPTIONAL, offsetof(Server, url), "Or where it is." },
        { "headers", RPC_MAP, RPC_OPTIONAL, offsetof(Server, headers), "For each request.", .item = &text },
        { "mask", RPC_LIST, RPC_OPTIONAL, offsetof(Server, mask), "What it must not repeat.", .item = &text },
        { 0 },
};

#define INSTANCE_FIELD \
        { "instance", RPC_STRING, RPC_REQUIRED, offsetof(Order, instance), "Whose server it is.", 1 }
#define SERVER_FIELD \
        { "server", RPC_OBJECT, RPC_REQUIRED, offsetof(Order, server), "Its definition.", .fields = server_fields }
#define ROUTE_FIELD \
        { "route", RPC_OBJECT, RPC_REQUIRED, offsetof(Order, route), "The settings.", .fields = route_fields }

static const RpcField use_fields[] = { INSTANCE_FIELD, SERVER_FIELD, ROUTE_FIELD, { 0 } };

static int enter(Job *job, const Order *order, Caller *caller, Instance **instance, Error *error) {
        int r = caller_init(caller, job, &order->server, &order->route, error);
        if (r == 0 && !order->server.command == !order->server.url)
                return error_set(error, EINVAL, NULL, "a server needs exactly one of command and url");
        return r < 0 ? r : instance_enter(caller, order->instance, instance, error);
}

static int list_work(Job *job, const void *params, json_t **result, Error *error) {
        scoped(instance_leave) Instance *instance = NULL;
        scoped_caller caller;
        json_t *tools = NULL;
        int r = enter(job, params, &caller, &instance, error);
        if (r == 0 && (r = tools_list(instance, &caller, &tools, error)) == 0)
                *result = json_pack("{so}", "tools", tools);
        return r;
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, list_work, error);
}

static const RpcField call_fields[] = {
        INSTANCE_FIELD,
        SERVER_FIELD,
        ROUTE_FIELD,
        { "name", RPC_STRING, RPC_REQUIRED, offsetof(Order, name), "The tool." },
        { "arguments", RPC_JSON, RPC_OPTIONAL, offsetof(Order, arguments), "For the tool." },
        { 0 },
};

static int call_work(Job *job, const void *params, json_t **result, Error *error) {
        const Order *order = params;
        scoped(instance_leave) Instance *instance = NULL;
        scoped_caller caller;
        json_t *answer = NULL;
        int r = enter(job, order, &caller, &instance, error);
        if (r == 0 && (r = tools_call(instance, &caller, order->name, order->arguments, &answer, error)) == 0)
                *result = json_pack("{so}", "result", answer);
        return r;
}

static int call_tool(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, call_work, error);
}

static int watch_work(Job *job, const void *params, json_t **result, Error *error) {
        scoped(instance_leave) Instance *instance = NULL;
        scoped_caller caller;
        int r = enter(job, params, &caller, &instance, error);
        return r < 0 ? r : tools_watch(instance, &caller, error);
}

static int watch(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, watch_work, error);
}

static const RpcField stop_fields[] = { INSTANCE_FIELD, { 0 } };

static int stop_work(Job *job, const void *params, json_t **result, Error *error) {
        instance_stop(((const Order *)params)->instance);
        return 0;
}

static int stop(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, stop_work, error);
}

static const RpcField discover_fields[] = {
        SERVER_FIELD,
        ROUTE_FIELD,
        { "redirect_uri", RPC_STRING, RPC_REQUIRED, offsetof(Order, redirect_uri), "Where the browser will return." },
        { "client_id", RPC_STRING, RPC_OPTIONAL, offsetof(Order, client_id), "A client that is registered already." },
        { 0 },
};

static int discover_work(Job *job, const void *params, json_t **result, Error *error) {
        const Order *order = params;
        if (!order->server.url)
                return error_set(error, EINVAL, NULL, "only a remote server has a sign-in");
        scoped_caller caller;
        int r = caller_init(&caller, job, &order->server, &order->route, error);
        caller_allow_seconds(&caller, LIMIT_SERVER_START_SECONDS);
        return r < 0 ? r : discover_issuer(&caller, order->redirect_uri, order->client_id, result, error);
}

static int discover(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, discover_work, error);
}

const RpcMethod broker_mcp_methods[] = {
        { "mcp.tools", list, use_fields, sizeof(Order) },
        { "mcp.call", call_tool, call_fields, sizeof(Order) },
        { "mcp.watch", watch, use_fields, sizeof(Order) },
        { "mcp.stop", stop, stop_fields, sizeof(Order) },
        { "mcp.discover", discover, discover_fields, sizeof(Order) },
        { 0 },
};
