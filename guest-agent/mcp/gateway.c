#include "guest-agent/mcp/gateway.h"

#include <string.h>

#include "guest-agent/mcp/job.h"
#include "proto/limits.h"

/* A server that gave no list has no tool that could say why, so this one stands in for all such servers. */
#define NOTICE_TOOL "unavailable_servers"
#define WATCH_PAUSE_MS 200
#define WATCH_RETRY_MS 5000

struct Gateway {
        Uplink *uplink;
        McpServer *server;
        json_t *own_tools;
        json_t *tools; /* the list that the client is paging through */
        char *version; /* of the host's list that the client last got or heard of; NULL if the host gave none */
        RpcPending *watch;
        struct event *pause;
};

static void version_set(Gateway *gateway, const json_t *answer) {
        free(gateway->version);
        gateway->version = xstrdup(json_get_string(answer, "version"));
}

static void watch_after(Gateway *gateway, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        rpc_pending_cancel(ptr_move(&gateway->watch));
        evtimer_add(gateway->pause, &wait);
}

static void on_changed(json_t *result, const Error *error, void *userdata) {
        Gateway *gateway = userdata;
        gateway->watch = NULL;
        if (result) {
                version_set(gateway, result);
                mcp_server_tools_changed(gateway->server);
        }
        watch_after(gateway, result ? WATCH_PAUSE_MS : WATCH_RETRY_MS);
}

static void on_paused(evutil_socket_t fd, short what, void *userdata) {
        Gateway *gateway = userdata;
        gateway->watch = uplink_call(gateway->uplink, "tool.watch", json_pack("{ss*}", "version", gateway->version), 0,
                                     on_changed, gateway, NULL);
        if (!gateway->watch)
                watch_after(gateway, WATCH_RETRY_MS);
}

/* NULL if every server is available. */
static char *notice_text(const json_t *listing) {
        const json_t *reasons = json_object_get(listing, "unavailable");
        char *text = json_array_size(reasons) ? xstrdup("Some of the user's MCP servers offer no tools now:") : NULL;
        for (size_t i = 0; i < json_array_size(reasons); i++) {
                scoped_free char *before = text;
                text = xasprintf("%s\n- %s", before, json_string_value(json_array_get(reasons, i)));
        }
        return text;
}

static json_t *notice_tool(const char *text) {
        return json_pack("{ss ss so s{ss} s{sb}}", "name", NOTICE_TOOL, "title", "Show which servers are unavailable",
                         "description", json_sprintf("%s\nCall this to check them again.", text), "inputSchema", "type",
                         "object", "annotations", "readOnlyHint", true);
}

/* A cursor is the name of its page's first tool. */
static void page_send(const Gateway *gateway, McpCall *call, size_t first) {
        json_t *page = json_array();
        size_t end = MIN(first + LIMIT_TOOL_PAGE, json_array_size(gateway->tools));
        for (size_t i = first; i < end; i++)
                json_array_append_new(page, json_deep_copy(json_array_get(gateway->tools, i)));
        mcp_call_reply(call, json_pack("{so ss*}", "tools", page, "nextCursor",
                                       json_get_string(json_array_get(gateway->tools, end), "name")));
}

/* Without the host the sandbox's own tools are still listed, and the watch announces the rest later. */
static void on_listed(McpCall *call, json_t *listing, const Error *error, void *userdata) {
        Gateway *gateway = userdata;
        scoped_free char *notice = notice_text(listing);
        json_decref(gateway->tools);
        gateway->tools = json_copy(gateway->own_tools);
        if (notice)
                json_array_append_new(gateway->tools, notice_tool(notice));
        json_array_extend(gateway->tools, json_object_get(listing, "tools"));

        if (!gateway->watch || !streq(gateway->version, json_get_string(listing, "version")))
                watch_after(gateway, listing ? WATCH_PAUSE_MS : WATCH_RETRY_MS);
        version_set(gateway, listing);
        page_send(gateway, call, 0);
}

void gateway_list(Gateway *gateway, McpCall *call, const char *cursor) {
        if (!cursor || !cursor[0]) {
                host_job_start(gateway->uplink, call, "tool.list", json_object(), on_listed, gateway);
                return;
        }
        for (size_t i = 0; i < json_array_size(gateway->tools); i++)
                if (streq(json_get_string(json_array_get(gateway->tools, i), "name"), cursor)) {
                        page_send(gateway, call, i);
                        return;
                }
        mcp_call_fail(call, MCP_INVALID_PARAMS, "unknown cursor: list the tools from the start");
}

static void on_checked(McpCall *call, json_t *listing, const Error *error, void *userdata) {
        scoped_free char *notice = notice_text(listing);
        if (error)
                mcp_call_reply_error(call, error);
        else
                mcp_call_reply_text(call, false, notice ? notice : "Every server is available now.");
}

static void on_called(McpCall *call, json_t *result, const Error *error, void *userdata) {
        Error broken;
        if (error && error->code == ENOTCONN) {
                error_format(&broken, ENOTCONN, "The tool may or may not have run.", "%s", error->message);
                error = &broken;
        }
        if (!error)
                mcp_call_reply(call, json_incref(result));
        else if (error->code == ENOENT)
                mcp_call_fail(call, MCP_INVALID_PARAMS, "%s", error->message);
        else
                mcp_call_reply_error(call, error);
}

void gateway_call(Gateway *gateway, McpCall *call, const char *name, const json_t *arguments) {
        scoped_free char *text = must(json_dumps(arguments, JSON_COMPACT));
        Error error;
        if (streq(name, NOTICE_TOOL)) {
                host_job_start(gateway->uplink, call, "tool.list", json_object(), on_checked, gateway);
        } else if (!strstr(name, "__") || strlen(name) > LIMIT_TOOL_NAME_BYTES) {
                mcp_call_fail(call, MCP_INVALID_PARAMS, "unknown tool '%.128s'", name);
        } else if (strlen(text) > LIMIT_TOOL_ARGUMENT_BYTES) {
                error_format(&error, EMSGSIZE, "Send less at a time.", "the arguments are longer than %d bytes",
                             LIMIT_TOOL_ARGUMENT_BYTES);
                mcp_call_reply_error(call, &error);
        } else {
                host_job_start(gateway->uplink, call, "tool.call",
                               json_pack("{ss ss}", "name", name, "arguments", text), on_called, gateway);
        }
}

Gateway *gateway_new(Uplink *uplink, McpServer *server, json_t *own_tools) {
        Gateway *gateway = xnew(Gateway);
        *gateway = (Gateway){ uplink, server, own_tools, .pause = must(evtimer_new(uplink->loop, on_paused, gateway)) };
        return gateway;
}

void gateway_free(Gateway *gateway) {
        rpc_pending_cancel(gateway->watch);
        event_free(gateway->pause);
        json_decref(gateway->own_tools);
        json_decref(gateway->tools);
        free(gateway->version);
        free(gateway);
}
