/* The protocol of an MCP server, message by message. JSON is written here with ' for ". */
#include <setjmp.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/mcp/server.h"
#include "proto/schema.h"

#include <cmocka.h>

#define CALL(id, method, params) "{'jsonrpc':'2.0','id':" #id ",'method':'" method "','params':{" params "}}"
#define CANCEL(id) "{'jsonrpc':'2.0','method':'notifications/cancelled','params':{'requestId':" #id "}}"
#define RESULT(id, members) "{'jsonrpc':'2.0','id':" #id ",'result':{" members "}}"
#define META_OF(revision) "'_meta':{'" MCP_META_REVISION "':'" revision "','" MCP_META_CAPABILITIES "':{}}"
#define META META_OF("2026-07-28")
#define INFO "{'name':'test','version':'" SBX_VERSION "'}"
#define OFFER "'capabilities':{'tools':{'listChanged':true}},'instructions':'Be brief.'"
#define COMPLETE "'resultType':'complete','_meta':{'" MCP_META_SERVER "':" INFO "}"
#define UNCACHED "'ttlMs':0,'cacheScope':'private'"
#define TEXT(text) "'content':[{'type':'text','text':'" text "'}],'isError':false"
#define NO_ID (-1)

static struct World {
        McpServer *server;
        json_t *sent;
        McpCall *held[LIMIT_MCP_CALLS];
        size_t n_held, n_cancelled;
} world;

static void keep_message(const json_t *message, void *userdata) {
        json_array_append_new(world.sent, json_deep_copy(message));
}

static void list_tools(McpCall *call, const char *cursor, void *userdata) {
        mcp_call_reply(call, json_pack("{s[] ss*}", "tools", "nextCursor", cursor));
}

static void on_cancelled(void *userdata) {
        world.n_cancelled++;
}

static void call_tool(McpCall *call, const char *name, const json_t *arguments, void *userdata) {
        assert_true(json_is_object(arguments));
        if (streq(name, "hold")) {
                world.held[world.n_held++] = call;
                mcp_call_on_cancel(call, on_cancelled, NULL);
        } else {
                mcp_call_reply_text(call, false, name);
        }
}

static int set_up(void **state) {
        static const McpServerSpec spec = { "test", "Be brief.", keep_message, list_tools, call_tool };
        world = (struct World){ mcp_server_new(&spec, NULL), json_array() };
        return 0;
}

static int tear_down(void **state) {
        size_t unexpected = json_array_size(world.sent);
        mcp_server_free(world.server);
        json_decref(world.sent);
        return unexpected ? -1 : 0;
}

static char *requote(const char *text) {
        char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return copy;
}

static void say(const char *text) {
        scoped_free char *line = requote(text);
        mcp_server_receive(world.server, line, strlen(line));
}

static json_t *take(void) {
        json_t *message = json_incref(json_array_get(world.sent, 0));
        assert_non_null(message);
        json_array_remove(world.sent, 0);
        return message;
}

static void expect(const char *text) {
        scoped_free char *quoted = requote(text);
        json_auto_t *wanted = must(json_loads(quoted, 0, NULL)), *message = take();
        scoped_free char *got = json_dumps(message, JSON_SORT_KEYS), *expected = json_dumps(wanted, JSON_SORT_KEYS);
        assert_string_equal(got, expected);
}

static void expect_error(json_int_t id, McpErrorCode code) {
        json_auto_t *message = take();
        const json_t *error = json_object_get(message, "error"), *given = json_object_get(message, "id");
        assert_int_equal(given ? json_integer_value(given) : NO_ID, id);
        assert_int_equal(json_integer_value(json_object_get(error, "code")), code);
        assert_non_null(json_get_string(error, "message"));
}

static int set_up_initialized(void **state) {
        set_up(state);
        say(CALL(0, "initialize", "'protocolVersion':'2025-11-25'"));
        say("{'jsonrpc':'2.0','method':'notifications/initialized'}");
        json_decref(take());
        return 0;
}

static void initialize_agrees_on_a_revision_that_has_a_handshake(void **state) {
        static const char *const cases[][2] = {
                { "2024-11-05", "2024-11-05" }, { "2025-03-26", "2025-03-26" }, { "2025-06-18", "2025-06-18" },
                { "2025-11-25", "2025-11-25" }, { "2026-07-28", "2025-11-25" }, { "1999-01-01", "2025-11-25" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *call =
                        xasprintf(CALL(1, "initialize", "'protocolVersion':'%s','new':1"), cases[i][0]);
                scoped_free char *result =
                        xasprintf(RESULT(1, OFFER ",'serverInfo':" INFO ",'protocolVersion':'%s'"), cases[i][1]);
                say(call);
                expect(result);
        }
}

static void without_a_handshake_or_a_revision_only_ping_works(void **state) {
        say(CALL(1, "initialize", ""));
        expect_error(1, MCP_INVALID_PARAMS);
        say(CALL(2, "tools/list", ""));
        expect_error(2, MCP_INVALID_PARAMS);
        say(CALL(3, "ping", ""));
        expect(RESULT(3, ""));
}

static void a_stateless_call_needs_no_handshake_and_leaves_none(void **state) {
        say(CALL(1, "tools/call", "'name':'hi'," META));
        expect(RESULT(1, TEXT("hi") "," COMPLETE));
        say(CALL(2, "server/discover", META));
        expect(RESULT(2, OFFER ",'supportedVersions':['2026-07-28']," UNCACHED "," COMPLETE));
        say(CALL(3, "tools/list", META));
        expect(RESULT(3, "'tools':[]," UNCACHED "," COMPLETE));
        say(CALL(4, "tools/list", ""));
        expect_error(4, MCP_INVALID_PARAMS);
        say(CALL(5, "tools/list", "'_meta':{'" MCP_META_REVISION "':'2026-07-28'}"));
        expect_error(5, MCP_INVALID_PARAMS);
}

static void an_unknown_revision_is_answered_with_the_known_ones(void **state) {
        say(CALL(1, "server/discover", META_OF("2099-01-01")));
        expect("{'jsonrpc':'2.0','id':1,'error':{'code':-32022,'message':'unsupported protocol version',"
               "'data':{'supported':['2026-07-28'],'requested':'2099-01-01'}}}");
        say(CALL(2, "tools/list", META_OF("2025-11-25")));
        expect_error(2, MCP_UNSUPPORTED_REVISION);
}

static void each_revision_has_only_its_own_methods_and_members(void **state) {
        say(CALL("a", "tools/list", "'cursor':'2'"));
        expect(RESULT("a", "'tools':[],'nextCursor':'2'"));
        say(CALL(2, "tools/list", "'cursor':null," META));
        expect(RESULT(2, "'tools':[]," UNCACHED "," COMPLETE));
        say(CALL(3, "tools/call", "'name':'hi','arguments':null," META_OF("2025-11-25")));
        expect(RESULT(3, TEXT("hi")));
        say(CALL(4, "ping", META));
        expect_error(4, MCP_METHOD_NOT_FOUND);
        say(CALL(5, "subscriptions/listen", "'notifications':{}"));
        expect_error(5, MCP_METHOD_NOT_FOUND);
}

static void a_change_of_tools_reaches_those_who_asked_for_it(void **state) {
        mcp_server_tools_changed(world.server);
        say(CALL(1, "subscriptions/listen", "'notifications':{'toolsListChanged':true}," META));
        expect("{'jsonrpc':'2.0','method':'notifications/subscriptions/acknowledged',"
               "'params':{'_meta':{'" MCP_META_SUBSCRIPTION "':1},'notifications':{'toolsListChanged':true}}}");
        mcp_server_tools_changed(world.server);
        expect("{'jsonrpc':'2.0','method':'notifications/tools/list_changed',"
               "'params':{'_meta':{'" MCP_META_SUBSCRIPTION "':1}}}");

        say(CANCEL(1));
        say(CALL(2, "initialize", "'protocolVersion':'2025-11-25'"));
        json_array_clear(world.sent);
        mcp_server_tools_changed(world.server);
        expect("{'jsonrpc':'2.0','method':'notifications/tools/list_changed','params':{}}");
}

static void reply_in(const char *revision, const char *result) {
        scoped_free char *hello = xasprintf(CALL(1, "initialize", "'protocolVersion':'%s'"), revision);
        scoped_free char *text = requote(result);
        say(hello);
        json_array_clear(world.sent);
        say(CALL(2, "tools/call", "'name':'hold'"));
        mcp_call_reply(world.held[world.n_held - 1], json_loads(text, 0, NULL));
}

static void a_result_is_rewritten_for_an_older_client(void **state) {
#define NEW_BLOCKS "'content':[{'type':'audio','data':'AA'},{'type':'resource_link'}],'structuredContent':{}"
        reply_in("2025-06-18", "{" NEW_BLOCKS "}");
        expect(RESULT(2, NEW_BLOCKS));
        reply_in("2024-11-05", "{" NEW_BLOCKS "}");
        expect(RESULT(2, "'content':[{'type':'text','text':'{\\'type\\':\\'audio\\'}'},"
                         "{'type':'text','text':'{\\'type\\':\\'resource_link\\'}'}]"));
        reply_in("2025-11-25", "{'content':[],'structuredContent':[1]}");
        expect(RESULT(2, "'content':[{'type':'text','text':'[1]'}]"));
        reply_in("2025-11-25", "{'tools':[{'inputSchema':{'properties':{'a':true,'b':false}},"
                               "'outputSchema':{'type':'array'}}]}");
        expect(RESULT(2, "'tools':[{'inputSchema':{'properties':{'a':{},'b':{'not':{}}}}}]"));
}

static void a_subscription_is_acknowledged_and_stays_open(void **state) {
        say(CALL(7, "subscriptions/listen", "'notifications':{'promptsListChanged':true}," META));
        expect("{'jsonrpc':'2.0','method':'notifications/subscriptions/acknowledged',"
               "'params':{'_meta':{'" MCP_META_SUBSCRIPTION "':7},'notifications':{}}}");
        assert_false(mcp_server_is_busy(world.server));
        say(CANCEL(7));
        say(CALL(7, "subscriptions/listen", META));
        expect_error(7, MCP_INVALID_PARAMS);
}

static void a_bad_message_gets_an_error_and_harms_no_other(void **state) {
        static const struct {
                const char *text;
                json_int_t id;
                McpErrorCode code;
        } cases[] = {
                { "{'jsonrpc':", NO_ID, MCP_PARSE_ERROR },
                { "'\xff'", NO_ID, MCP_PARSE_ERROR },
                { CALL(1, "tools/call", "'name':'a\\u0000b'"), 1, MCP_PARSE_ERROR },
                { "7", NO_ID, MCP_INVALID_REQUEST },
                { "[]", NO_ID, MCP_INVALID_REQUEST },
                { "{'id':1,'method':'ping'}", 1, MCP_INVALID_REQUEST },
                { "{'jsonrpc':'2.0','id':1}", 1, MCP_INVALID_REQUEST },
                { "{'jsonrpc':'2.0','id':1,'method':'ping','params':[1]}", 1, MCP_INVALID_REQUEST },
                { CALL(null, "ping", ""), NO_ID, MCP_INVALID_REQUEST },
                { CALL(1.5, "ping", ""), NO_ID, MCP_INVALID_REQUEST },
                { CALL(9, "ping", ""), NO_ID, MCP_INVALID_REQUEST },
                { CALL(1, "resources/list", ""), 1, MCP_METHOD_NOT_FOUND },
                { CALL(1, "tools/list", "'cursor':1"), 1, MCP_INVALID_PARAMS },
                { CALL(1, "tools/call", ""), 1, MCP_INVALID_PARAMS },
                { CALL(1, "tools/call", "'name':'hi','arguments':[]"), 1, MCP_INVALID_PARAMS },
        };
        say(CALL(9, "tools/call", "'name':'hold'"));
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                say(cases[i].text);
                expect_error(cases[i].id, cases[i].code);
        }
        mcp_call_reply_text(world.held[0], false, "cut \xc3");
        expect(RESULT(9, TEXT("cut ?")));
}

static void notifications_and_answers_are_not_answered(void **state) {
        say("{'jsonrpc':'2.0','method':'tools/call','params':{'name':'hold'}}");
        say("{'jsonrpc':'2.0','method':'notifications/cancelled'}");
        say("{'jsonrpc':'2.0','error':{'code':1,'message':'no'}}");
        say("[" CANCEL(1) "," RESULT(1, "") "]");
        assert_int_equal(json_array_size(world.sent) + world.n_held, 0);
}

static void a_cancelled_call_gets_no_answer(void **state) {
        say(CALL(1, "tools/call", "'name':'hold'"));
        say(CALL("1", "tools/call", "'name':'hold'"));
        say(CANCEL(1));
        say(CANCEL(1));
        assert_int_equal(world.n_cancelled, 1);
        assert_true(mcp_server_is_busy(world.server));
        mcp_call_reply_text(world.held[1], false, "late");
        expect(RESULT("1", TEXT("late")));
        assert_false(mcp_server_is_busy(world.server));
}

static void progress_needs_a_token_and_only_grows(void **state) {
        say(CALL(1, "tools/call", "'name':'hold'"));
        say(CALL(2, "tools/call", "'name':'hold','_meta':{'progressToken':0}"));
        mcp_call_progress(world.held[0], 1, 0, "unasked");
        mcp_call_progress(world.held[1], 0.5, 0, "going");
        mcp_call_progress(world.held[1], 0.5, 0, "stuck");
        expect("{'jsonrpc':'2.0','method':'notifications/progress',"
               "'params':{'progressToken':0,'progress':0.5,'message':'going'}}");
}

static void a_batch_is_answered_once_its_last_call_has_ended(void **state) {
        say("[" CALL(1, "tools/call", "'name':'hold'") "," CALL(2, "ping", "") "," CALL(3, "tools/call",
                                                                                        "'name':'hold'") "]");
        mcp_call_reply_text(world.held[0], false, "late");
        assert_int_equal(json_array_size(world.sent), 0);
        say(CANCEL(3));
        expect("[" RESULT(2, "") "," RESULT(1, TEXT("late")) "]");
}

static void open_calls_are_limited_and_end_with_the_server(void **state) {
        for (int id = 0; id <= LIMIT_MCP_CALLS; id++) {
                scoped_free char *call =
                        xasprintf("{'jsonrpc':'2.0','id':%d,'method':'tools/call','params':{'name':'hold'}}", id);
                say(call);
        }
        expect_error(LIMIT_MCP_CALLS, MCP_INTERNAL_ERROR);
        say(CANCEL(0));
        say(CALL(0, "ping", ""));
        expect(RESULT(0, ""));
        mcp_server_free(ptr_move(&world.server));
        assert_int_equal(world.n_cancelled, LIMIT_MCP_CALLS);
}

#define FRESH(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
#define INITIALIZED(test) cmocka_unit_test_setup_teardown(test, set_up_initialized, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                FRESH(initialize_agrees_on_a_revision_that_has_a_handshake),
                FRESH(without_a_handshake_or_a_revision_only_ping_works),
                FRESH(a_stateless_call_needs_no_handshake_and_leaves_none),
                FRESH(an_unknown_revision_is_answered_with_the_known_ones),
                FRESH(a_change_of_tools_reaches_those_who_asked_for_it),
                FRESH(a_result_is_rewritten_for_an_older_client),
                FRESH(a_subscription_is_acknowledged_and_stays_open),
                INITIALIZED(each_revision_has_only_its_own_methods_and_members),
                INITIALIZED(a_bad_message_gets_an_error_and_harms_no_other),
                INITIALIZED(notifications_and_answers_are_not_answered),
                INITIALIZED(a_cancelled_call_gets_no_answer),
                INITIALIZED(progress_needs_a_token_and_only_grows),
                INITIALIZED(a_batch_is_answered_once_its_last_call_has_ended),
                INITIALIZED(open_calls_are_limited_and_end_with_the_server),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
