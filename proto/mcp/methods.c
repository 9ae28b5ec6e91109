/* The methods of an MCP server, and all that differs between the revisions with a handshake and those without. */
#include "proto/mcp/private.h"
#include "proto/schema.h"

enum {
        WITH_HANDSHAKE = 1,
        STATELESS = 2,
        BEFORE_HANDSHAKE = 4,
        CACHEABLE = 8,
};

typedef struct McpMethod {
        const char *name;
        void (*handler)(McpCall *call);
        unsigned flags;
} McpMethod;

static json_t *server_info(const McpServer *server) {
        return json_pack("{ss ss}", "name", server->spec->name, "version", SBX_VERSION);
}

static json_t *server_offer(const McpServer *server) {
        return must(json_pack("{s{s{sb}} ss*}", "capabilities", "tools", "listChanged", true, "instructions",
                              server->spec->instructions));
}

/* Those with a handshake are left out, since a client picks from this list what to put into `_meta`. */
static json_t *stateless_revisions(void) {
        json_t *list = json_array();
        for (const char *const *revision = mcp_stateless_revisions; *revision; revision++)
                json_array_append_new(list, json_string(*revision));
        return list;
}

static void handle_initialize(McpCall *call) {
        const char *wanted = json_get_string(call->params, "protocolVersion");
        if (!wanted) {
                mcp_call_fail(call, MCP_INVALID_PARAMS, "protocolVersion must be a string");
                return;
        }
        json_t *result = server_offer(call->server);
        json_object_set_new(result, "protocolVersion", json_string(mcp_revision_agree(wanted)));
        json_object_set_new(result, "serverInfo", server_info(call->server));
        free(call->server->revision);
        call->server->revision = xstrdup(mcp_revision_agree(wanted));
        mcp_call_reply(call, result);
}

static void handle_discover(McpCall *call) {
        json_t *result = server_offer(call->server);
        json_object_set_new(result, "supportedVersions", stateless_revisions());
        mcp_call_reply(call, result);
}

static void handle_ping(McpCall *call) {
        mcp_call_reply(call, json_object());
}

/* The acknowledgement lists the kinds of notification that will come. The call stays open until it is cancelled, as
 * its end would tell the client to subscribe again. */
static void handle_listen(McpCall *call) {
        const json_t *wanted = json_object_get(call->params, "notifications");
        if (!json_is_object(wanted)) {
                mcp_call_fail(call, MCP_INVALID_PARAMS, "notifications must be an object");
                return;
        }
        call->subscription = true;
        call->hears_of_tools = json_get_bool(wanted, "toolsListChanged");
        mcp_server_notify(call->server, "notifications/subscriptions/acknowledged",
                          json_pack("{s{sO} s{so*}}", "_meta", MCP_META_SUBSCRIPTION, call->id, "notifications",
                                    "toolsListChanged", call->hears_of_tools ? json_true() : NULL));
}

void mcp_server_tools_changed(McpServer *server) {
        static const char method[] = "notifications/tools/list_changed";
        if (server->revision)
                mcp_server_notify(server, method, json_object());
        const McpCall *call;
        TAILQ_FOREACH(call, &server->calls, link)
                if (call->hears_of_tools)
                        mcp_server_notify(server, method,
                                          json_pack("{s{sO}}", "_meta", MCP_META_SUBSCRIPTION, call->id));
}

/* Clients that are built on typed languages send null for a member that they do not set. */
static json_t *optional_parameter(const McpCall *call, const char *name) {
        json_t *value = json_object_get(call->params, name);
        return json_is_null(value) ? NULL : value;
}

static void handle_list_tools(McpCall *call) {
        const json_t *cursor = optional_parameter(call, "cursor");
        if (cursor && !json_is_string(cursor))
                mcp_call_fail(call, MCP_INVALID_PARAMS, "cursor must be a string");
        else
                call->server->spec->list_tools(call, json_string_value(cursor), call->server->userdata);
}

static void handle_call_tool(McpCall *call) {
        if (!optional_parameter(call, "arguments"))
                json_object_set_new(call->params, "arguments", json_object());

        const char *name = json_get_string(call->params, "name");
        const json_t *arguments = json_object_get(call->params, "arguments");
        if (!name)
                mcp_call_fail(call, MCP_INVALID_PARAMS, "name must be a string");
        else if (!json_is_object(arguments))
                mcp_call_fail(call, MCP_INVALID_PARAMS, "arguments must be an object");
        else
                call->server->spec->call_tool(call, name, arguments, call->server->userdata);
}

static const McpMethod methods[] = {
        { "initialize", handle_initialize, WITH_HANDSHAKE | BEFORE_HANDSHAKE },
        { "ping", handle_ping, WITH_HANDSHAKE | BEFORE_HANDSHAKE },
        { "server/discover", handle_discover, STATELESS | CACHEABLE },
        { "subscriptions/listen", handle_listen, STATELESS },
        { "tools/list", handle_list_tools, WITH_HANDSHAKE | STATELESS | CACHEABLE },
        { "tools/call", handle_call_tool, WITH_HANDSHAKE | STATELESS },
};

static const McpMethod *method_find(const char *name) {
        for (size_t i = 0; i < N_ELEMENTS(methods); i++)
                if (streq(methods[i].name, name))
                        return &methods[i];
        return NULL;
}

/* Decides whether the call stands alone or belongs to the handshake. Returns false if it has failed the call. */
static bool call_choose_revision(McpCall *call, const McpMethod *method) {
        const json_t *meta = json_object_get(call->params, "_meta");
        const char *revision = json_get_string(meta, MCP_META_REVISION);
        bool may_use_handshake = call->server->revision || (method && (method->flags & BEFORE_HANDSHAKE));
        if (may_use_handshake && (!revision || strv_contains(mcp_handshake_revisions, revision)))
                return true;

        if (revision && !strv_contains(mcp_stateless_revisions, revision)) {
                mcp_call_fail_with(call, MCP_UNSUPPORTED_REVISION, "unsupported protocol version",
                                   json_pack("{so ss}", "supported", stateless_revisions(), "requested", revision));
                return false;
        }
        if (!revision || !json_is_object(json_object_get(meta, MCP_META_CAPABILITIES))) {
                mcp_call_fail(call, MCP_INVALID_PARAMS, "send initialize first, or put %s and %s into _meta",
                              MCP_META_REVISION, MCP_META_CAPABILITIES);
                return false;
        }
        call->stateless = true;
        return true;
}

void mcp_call_run(McpCall *call, const char *name) {
        const McpMethod *method = method_find(name);
        /* A client that falls back from server/discover may leave its `_meta` in place. */
        if (!streq(name, "initialize") && !call_choose_revision(call, method))
                return;
        if (!method || !(method->flags & (call->stateless ? STATELESS : WITH_HANDSHAKE))) {
                mcp_call_fail(call, MCP_METHOD_NOT_FOUND, "unknown method '%.100s'", name);
                return;
        }
        call->cacheable = method->flags & CACHEABLE;
        method->handler(call);
}

void mcp_result_complete(const McpCall *call, json_t *result) {
        if (!call->stateless) {
                if (call->server->revision)
                        mcp_result_convert(call->server->revision, result);
                return;
        }
        json_object_set_new(result, "resultType", json_string("complete"));
        if (call->cacheable)
                json_object_update_new(result, json_pack("{si ss}", "ttlMs", 0, "cacheScope", "private"));
        if (!json_is_object(json_object_get(result, "_meta")))
                json_object_set_new(result, "_meta", json_object());
        json_object_set_new(json_object_get(result, "_meta"), MCP_META_SERVER, server_info(call->server));
}
