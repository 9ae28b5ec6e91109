#include "daemon/broker/mcp/tools.h"

#include <openssl/sha.h>
#include <string.h>

#include "daemon/broker/mcp/exchange.h"
#include "daemon/broker/mcp/marks.h"
#include "daemon/broker/mcp/message.h"
#include "proto/limits.h"
#include "proto/mcp/revision.h"

#define TOOL_NAME_BYTES 128
#define MCP_HEADER_MISMATCH (-32020)
#define ROUND_PAUSE_MS 20

static bool uses_marks(const Session *session) {
        return session->stateless && !session->process;
}

static const json_t *schema_of(const json_t *tools, const char *name) {
        for (size_t i = 0; i < json_array_size(tools); i++)
                if (streq(json_get_string(json_array_get(tools, i), "name"), name))
                        return json_object_get(json_array_get(tools, i), "inputSchema");
        return NULL;
}

static bool tool_is_usable(const Session *session, const json_t *tools, const json_t *tool) {
        const char *name = json_get_string(tool, "name");
        const json_t *schema = json_object_get(tool, "inputSchema");
        return name && *name && strlen(name) <= TOOL_NAME_BYTES && json_is_object(schema) && !schema_of(tools, name) &&
               (!uses_marks(session) || marks_are_valid(schema));
}

static int too_many_tools(Error *error) {
        return error_set(error, E2BIG, NULL, "the server has more than %d tools, or pages of them", LIMIT_SERVER_TOOLS);
}

static int page_take(const Caller *caller, const Session *session, const json_t *page, json_t *tools, Error *error) {
        const json_t *listed = json_object_get(page, "tools");
        if (!json_is_array(listed))
                return error_set(error, EPROTO, NULL, "the server's answer has no list of tools");
        if (json_array_size(listed) > LIMIT_SERVER_TOOLS)
                return too_many_tools(error);

        json_auto_t *admitted = NULL;
        int r = value_admit(listed, caller->server.mask, "the list of tools", &admitted, error);
        for (size_t i = 0; i < json_array_size(admitted); i++)
                if (tool_is_usable(session, tools, json_array_get(admitted, i)))
                        json_array_append(tools, json_array_get(admitted, i));
        if (r == 0 && json_dumpb(tools, NULL, 0, JSON_COMPACT) > LIMIT_SERVER_RESULT_BYTES)
                return error_set(error, EMSGSIZE, NULL, "the list of tools is larger than %d KiB",
                                 LIMIT_SERVER_RESULT_BYTES >> 10);
        return json_array_size(tools) > LIMIT_SERVER_TOOLS ? too_many_tools(error) : r;
}

static bool cursor_is_new(const char *cursor, json_t *seen) {
        uint8_t hash[SHA256_DIGEST_LENGTH]; /* a cursor may be huge */
        char digest[2 * sizeof(hash) + 1];
        hex_encode(SHA256((const uint8_t *)cursor, strlen(cursor), hash), sizeof(hash), digest);
        return !json_object_get(seen, digest) && json_object_set(seen, digest, json_true()) == 0;
}

static int pages_read(Caller *caller, Session *session, json_t *tools, Error *error) {
        json_auto_t *params = json_object(), *cursors = json_object();
        while (json_object_size(cursors) < LIMIT_SERVER_TOOLS) {
                json_auto_t *page = NULL, *refusal = NULL;
                int r = exchange_run(caller, session, &(Request){ "tools/list", params }, &page, &refusal, error);
                if (refusal_code(refusal) == MCP_METHOD_NOT_FOUND)
                        return 0;
                if (r < 0 || (r = page_take(caller, session, page, tools, error)) < 0)
                        return r;
                const char *cursor = json_get_string(page, "nextCursor");
                if (!cursor || !cursor_is_new(cursor, cursors))
                        return 0;
                json_object_set(params, "cursor", json_object_get(page, "nextCursor"));
        }
        return too_many_tools(error);
}

int tools_list_on(Instance *instance, Caller *caller, Session *session, json_t **out, Error *error) {
        json_auto_t *tools = json_array();
        caller_allow_seconds(caller, LIMIT_SERVER_START_SECONDS);
        int r = pages_read(caller, session, tools, error);
        if (r < 0)
                return r;
        instance_set_tools(instance, tools);
        *out = ptr_move(&tools);
        return 0;
}

static int list_once(Instance *instance, Caller *caller, json_t **tools, Error *error) {
        scoped(session_unref) Session *session = NULL;
        int r = instance_session(instance, caller, &session, error);
        return r < 0 ? r : tools_list_on(instance, caller, session, tools, error);
}

int tools_list(Instance *instance, Caller *caller, json_t **tools, Error *error) {
        int r = list_once(instance, caller, tools, error);
        if (r == -ESTALE)
                r = list_once(instance, caller, tools, error);

        /* The agent now knows of no tools, so the first that are listed will be news. */
        json_auto_t *known = instance_tools(instance), *none = json_array();
        if (r < 0 && !known)
                instance_set_tools(instance, none);
        return r;
}

typedef struct Call {
        Instance *instance;
        Caller *caller;
        const char *name;
        json_t *arguments;
        bool relist; /* the marks that we know are out of date */
} Call;

static int headers_make(Call *call, Session *session, json_t **headers, Error *error) {
        json_auto_t *known = instance_tools(call->instance), *fresh = NULL;
        int r = call->relist || !schema_of(known, call->name)
                        ? tools_list_on(call->instance, call->caller, session, &fresh, error)
                        : 0;
        if (r == 0)
                *headers = marks_headers(call->name, schema_of(fresh ? fresh : known, call->name), call->arguments);
        return r;
}

static int result_take(const Caller *caller, json_t *given, json_t **result, Error *error) {
        json_object_del(given, "resultType");
        if (!json_object_get(given, "content"))
                json_object_set_new(given, "content", json_array());
        if (!json_is_array(json_object_get(given, "content")))
                return error_set(error, EPROTO, NULL, "the content of the server's result is not a list");
        return value_admit(given, caller->server.mask, "the result", result, error);
}

/* Returns 1 if the server only wants to be asked again, with the state that is now in `params`. */
static int round_run(Call *call, Session *session, const Request *request, json_t **result, Error *error) {
        json_auto_t *given = NULL, *refusal = NULL;
        int r = exchange_run(call->caller, session, request, &given, &refusal, error);
        call->relist = refusal_code(refusal) == MCP_HEADER_MISMATCH && uses_marks(session);
        if (r < 0)
                return refusal && r != -ESTALE ? error_set(error, EINVAL, NULL, "%s", error->message) : r;

        const char *type = json_get_string(given, "resultType");
        if (!type || streq(type, "complete"))
                return result_take(call->caller, given, result, error);
        if (!streq(type, "input_required"))
                return error_set(error, EPROTO, NULL, "the server's result is of an unknown type");
        if (json_object_size(json_object_get(given, "inputRequests")) > 0 || !json_get_string(given, "requestState"))
                return error_set(error, EOPNOTSUPP, NULL,
                                 "the tool asked for sampling, roots or elicitation, but sbxd carries tools only");
        json_object_set(request->params, "requestState", json_object_get(given, "requestState"));
        return 1;
}

static int call_once(Call *call, json_t **result, Error *error) {
        scoped(session_unref) Session *session = NULL;
        json_auto_t *headers = NULL;
        int r = instance_session(call->instance, call->caller, &session, error);
        if (r < 0 || (uses_marks(session) && (r = headers_make(call, session, &headers, error)) < 0))
                return r;

        json_auto_t *params = json_pack("{ss so}", "name", call->name, "arguments",
                                        call->arguments ? json_incref(call->arguments) : json_object());
        caller_allow_seconds(call->caller, LIMIT_SERVER_CALL_SECONDS);
        for (int round = 0; round <= LIMIT_SERVER_ROUNDS; round++) {
                r = round_run(call, session, &(Request){ "tools/call", params, headers, true }, result, error);
                if (r <= 0 || (r = caller_wait(call->caller, round * ROUND_PAUSE_MS, error)) < 0)
                        return r;
        }
        return error_set(error, E2BIG, NULL, "the server asked more than %d times for the call to be repeated",
                         LIMIT_SERVER_ROUNDS);
}

/* Only what the server has refused unread is sent again, since a tool may have effects. */
int tools_call(Instance *instance, Caller *caller, const char *name, json_t *arguments, json_t **result, Error *error) {
        Call call = { instance, caller, name, arguments };
        int r = call_once(&call, result, error);
        return r == -ESTALE || call.relist ? call_once(&call, result, error) : r;
}
