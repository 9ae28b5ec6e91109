/* The messages of an MCP connection: calls, their answers, progress and cancellation, and batches. */
#include <stdio.h>

#include "proto/limits.h"
#include "proto/mcp/private.h"
#include "proto/rpc.h"

/* Only 2025-03-26 has batches. Nothing is gained by refusing them in the other revisions. */
struct McpBatch {
        json_t *answers;
        size_t references; /* one for each open call, and one while it is being read */
};

/* Takes over `message`. */
static void server_send(McpServer *server, json_t *message) {
        json_auto_t *owned = must(message);
        server->spec->send(owned, server->userdata);
}

void mcp_server_notify(McpServer *server, const char *method, json_t *params) {
        server_send(server, json_pack("{ss ss so}", "jsonrpc", "2.0", "method", method, "params", params));
}

/* MCP allows no null id, so an answer to a message without a usable one has none. */
static void answer(McpServer *server, McpBatch *batch, json_t *id, const char *key, json_t *value) {
        json_t *message = json_pack("{ss sO* so}", "jsonrpc", "2.0", "id", id, key, value);
        if (batch)
                json_array_append_new(batch->answers, message);
        else
                server_send(server, message);
}

/* A message may have been cut in the middle of a character. */
static json_t *json_text(const char *text) {
        scoped_free char *valid = xstrdup(text);
        text_make_utf8(valid);
        return json_string(valid);
}

static json_t *error_object(McpErrorCode code, const char *message, json_t *data) {
        return json_pack("{si so so*}", "code", code, "message", json_text(message), "data", data);
}

static void batch_unref(McpBatch *batch, McpServer *server) {
        if (!batch || --batch->references > 0)
                return;
        if (json_array_size(batch->answers) > 0)
                server_send(server, json_incref(batch->answers));
        json_decref(batch->answers);
        free(batch);
}

/* Calls */

static McpCall *call_new(McpServer *server, McpBatch *batch, json_t *id, json_t *params) {
        McpCall *call = xnew(McpCall);
        *call = (McpCall){ .server = server,
                           .batch = batch,
                           .id = json_incref(id),
                           .params = json_is_object(params) ? json_incref(params) : json_object(),
                           .progress = -1 };
        TAILQ_INSERT_TAIL(&server->calls, call, link);
        server->n_calls++;
        if (batch)
                batch->references++;
        return call;
}

static void call_free(McpCall *call) {
        TAILQ_REMOVE(&call->server->calls, call, link);
        call->server->n_calls--;
        batch_unref(call->batch, call->server);
        json_decref(call->id);
        json_decref(call->params);
        free(call);
}

static McpCall *call_find(const McpServer *server, const json_t *id) {
        McpCall *call;
        TAILQ_FOREACH(call, &server->calls, link)
                if (json_equal(call->id, id))
                        return call;
        return NULL;
}

static void call_cancel(McpCall *call) {
        if (call->on_cancel)
                call->on_cancel(call->cancel_userdata);
        call_free(call);
}

void mcp_call_on_cancel(McpCall *call, void (*cancelled)(void *userdata), void *userdata) {
        call->on_cancel = cancelled;
        call->cancel_userdata = userdata;
}

void mcp_call_reply(McpCall *call, json_t *result) {
        mcp_result_complete(call, must(result));
        answer(call->server, call->batch, call->id, "result", result);
        call_free(call);
}

void mcp_call_reply_text(McpCall *call, bool failed, const char *text) {
        mcp_call_reply(call, json_pack("{s[{ss so}] sb}", "content", "type", "text", "text", json_text(text), "isError",
                                       failed));
}

void mcp_call_reply_error(McpCall *call, const Error *error) {
        scoped_free char *text = xasprintf("Error: %s.%s%s", error->message, error->hint[0] ? " " : "", error->hint);
        mcp_call_reply_text(call, true, text);
}

void mcp_call_fail_with(McpCall *call, McpErrorCode code, const char *message, json_t *data) {
        answer(call->server, call->batch, call->id, "error", error_object(code, message, data));
        call_free(call);
}

void mcp_call_fail(McpCall *call, McpErrorCode code, const char *format, ...) {
        char message[512];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        mcp_call_fail_with(call, code, message, NULL);
}

static bool is_identifier(const json_t *value) {
        return json_is_string(value) || json_is_integer(value);
}

void mcp_call_progress(McpCall *call, double progress, double total, const char *message) {
        json_t *token = json_object_get(json_object_get(call->params, "_meta"), "progressToken");
        if (!is_identifier(token) || progress <= call->progress)
                return;
        call->progress = progress;
        mcp_server_notify(call->server, "notifications/progress",
                          json_pack("{sO sf so* ss*}", "progressToken", token, "progress", progress, "total",
                                    total > 0 ? json_real(total) : NULL, "message", message));
}

/* Messages */

static const char *envelope_fault(const McpServer *server, const json_t *message) {
        const json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
        if (!json_is_object(message))
                return "a message must be an object";
        if (!streq(json_get_string(message, "jsonrpc"), "2.0"))
                return "\"jsonrpc\" must be \"2.0\"";
        if (!json_get_string(message, "method"))
                return "\"method\" must be a string";
        if (id && !is_identifier(id))
                return "\"id\" must be a string or an integer";
        if (id && call_find(server, id))
                return "a call with this \"id\" is still open";
        if (id && params && !json_is_object(params) && !json_is_null(params))
                return "\"params\" must be an object";
        return NULL;
}

static void refuse(McpServer *server, McpBatch *batch, const json_t *message, McpErrorCode code, const char *why) {
        json_t *id = json_object_get(message, "id");
        /* With the id of an open call, this would pass for that call's answer. */
        bool usable = is_identifier(id) && !call_find(server, id);
        answer(server, batch, usable ? id : NULL, "error", error_object(code, why, NULL));
}

void mcp_server_refuse(McpServer *server, const char *why) {
        refuse(server, NULL, NULL, MCP_INVALID_REQUEST, why);
}

static void handle_notification(McpServer *server, const char *method, const json_t *params) {
        McpCall *call = call_find(server, json_object_get(params, "requestId"));
        if (call && streq(method, "notifications/cancelled"))
                call_cancel(call);
}

static void handle_message(McpServer *server, McpBatch *batch, const json_t *message) {
        json_t *id = json_object_get(message, "id"), *params = json_object_get(message, "params");
        const char *method = json_get_string(message, "method");
        /* We make no calls, and to answer an answer could go on for ever. */
        if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
                return;

        const char *fault = envelope_fault(server, message);
        if (fault)
                refuse(server, batch, message, MCP_INVALID_REQUEST, fault);
        else if (!id)
                handle_notification(server, method, params);
        else if (server->n_calls >= LIMIT_MCP_CALLS)
                mcp_call_fail(call_new(server, batch, id, params), MCP_INTERNAL_ERROR,
                              "%d calls are already open; wait for some answers first", LIMIT_MCP_CALLS);
        else
                mcp_call_run(call_new(server, batch, id, params), method);
}

static void handle_batch(McpServer *server, const json_t *messages) {
        size_t count = json_array_size(messages);
        if (count == 0 || count > LIMIT_BATCH_CALLS) {
                scoped_free char *why = xasprintf("a batch must hold 1 to %d messages", LIMIT_BATCH_CALLS);
                mcp_server_refuse(server, why);
                return;
        }

        McpBatch *batch = xnew(McpBatch);
        *batch = (McpBatch){ .answers = json_array(), .references = 1 };
        for (size_t i = 0; i < count; i++)
                handle_message(server, batch, json_array_get(messages, i));
        batch_unref(batch, server);
}

void mcp_server_receive(McpServer *server, const char *text, size_t size) {
        json_auto_t *message = NULL;
        Error error;
        if (rpc_parse(text, size, &message, &error) < 0) {
                /* A model can put a NUL into an argument. Without the id, its client would wait until it times out. */
                message = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
                refuse(server, NULL, message, MCP_PARSE_ERROR, error.message);
        } else if (json_is_array(message)) {
                handle_batch(server, message);
        } else {
                handle_message(server, NULL, message);
        }
}

bool mcp_server_is_busy(const McpServer *server) {
        const McpCall *call;
        TAILQ_FOREACH(call, &server->calls, link)
                if (!call->subscription)
                        return true;
        return false;
}

McpServer *mcp_server_new(const McpServerSpec *spec, void *userdata) {
        McpServer *server = xnew(McpServer);
        *server = (McpServer){ .spec = spec, .userdata = userdata };
        TAILQ_INIT(&server->calls);
        return server;
}

void mcp_server_free(McpServer *server) {
        if (!server)
                return;
        McpCall *call, *next;
        TAILQ_FOREACH_SAFE(call, &server->calls, link, next)
                call_cancel(call);
        free(server->revision);
        free(server);
}
