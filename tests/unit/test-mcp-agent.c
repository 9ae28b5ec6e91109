/* `sbx-agent mcp` in a process of its own, between a client and a stand-in for the guest agent's socket. */
#include <event2/buffer.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/mcp/mcp.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/mcp/revision.h"
#include "proto/rpc.h"
#include "tests/unit/loop.h"

#define PING "{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"ping\"}"

static struct World {
        char folder[32], *socket;
        pid_t server;
        int client, listener;
        struct evbuffer *received;
        json_t *message;
        int last_id;

        struct event_base *base;
        struct event *accepting;
        RpcPeer *peer;
        RpcCall *asked[LIMIT_MCP_QUESTIONS + 4];
        size_t n_asked, n_withdrawn;
        bool has_gateway;
} world;

/* The guest agent */

static void on_withdrawn(RpcCall *call, void *userdata) {
        world.n_withdrawn++;
        rpc_call_reply(call, NULL);
}

static int hold(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.asked[world.n_asked++] = call;
        rpc_call_on_cancel(call, on_withdrawn, NULL);
        return RPC_LATER;
}

static int hold_for_gateway(RpcCall *call, const void *params, json_t **result, Error *error) {
        return world.has_gateway ? hold(call, params, result, error)
                                 : error_set(error, ENOTCONN, NULL, "the host is not connected");
}

static int status(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = json_pack("{ss}", "name", "box");
        return 0;
}

static void on_connection(evutil_socket_t listener, short what, void *userdata) {
        static const RpcField fields[] = {
                { "path", RPC_PATH },        { "writable", RPC_BOOL }, { "rule", RPC_STRING },
                { "reason", RPC_STRING },    { "id", RPC_NAME },       { "name", RPC_STRING },
                { "arguments", RPC_STRING }, { "version", RPC_NAME },  { 0 },
        };
        static const RpcMethod methods[] = {
                { "folder.request", hold, fields, sizeof(char *) },
                { "network.request", hold, fields, sizeof(char *) },
                { "sandbox.status", status },
                { "tool.list", hold_for_gateway, fields, sizeof(char *) },
                { "tool.call", hold_for_gateway, fields, sizeof(char *) },
                { "tool.next", hold_for_gateway, fields, sizeof(char *) },
                { "tool.watch", hold_for_gateway, fields, sizeof(char *) },
                { 0 },
        };
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables };
        assert_null(world.peer);
        world.peer = rpc_peer_new(world.base, accept(listener, NULL, NULL), &spec, NULL);
}

static const json_t *asked(size_t index) {
        RUN_UNTIL(world.base, world.n_asked > index);
        return rpc_call_params(world.asked[index]);
}

static void answer(size_t index, bool granted) {
        asked(index);
        rpc_call_reply(world.asked[index], json_pack("{sb}", "granted", granted));
}

/* The client */

static void server_start(int input, int output) {
        fflush(NULL);
        world.server = fork();
        if (world.server > 0)
                return;
        close(world.client);
        exit(chdir("/usr") < 0 ? EXIT_FAILURE : mcp_serve(&(McpOptions){ input, output, world.socket, 50 }));
}

static void server_await_exit(void) {
        int state = -1;
        RUN_UNTIL(world.base, waitpid(world.server, &state, WNOHANG) != 0);
        world.server = 0;
        assert_int_equal(state, 0);
}

static void say(const char *text) {
        assert_true(loop_send(world.base, world.client, text, strlen(text)));
}

static bool has_received(void) {
        evbuffer_read(world.received, world.client, -1);
        return evbuffer_search(world.received, "\n", 1, NULL).pos >= 0;
}

static const json_t *receive(void) {
        RUN_UNTIL(world.base, has_received());
        scoped_free char *line = evbuffer_readln(world.received, NULL, EVBUFFER_EOL_LF);
        json_decref(world.message);
        world.message = json_loads(line, 0, NULL);
        assert_non_null(world.message);
        return world.message;
}

/* Takes over `params`, and returns the id. */
static int request(const char *method, json_t *params, const char *token) {
        json_object_set_new(params, "_meta",
                            json_pack("{ss s{} ss*}", MCP_META_REVISION, "2026-07-28", MCP_META_CAPABILITIES,
                                      "progressToken", token));
        json_auto_t *message =
                json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", ++world.last_id, "method", method, "params", params);
        scoped_free char *text = json_dumps(message, 0);
        say(text);
        say("\n");
        return world.last_id;
}

#define call_with(token, tool, ...) \
        request("tools/call", json_pack("{ss so}", "name", tool, "arguments", json_pack(__VA_ARGS__)), token)
#define call(tool, ...) call_with(NULL, tool, __VA_ARGS__)

static int ask_folder(const char *path) {
        return call("request_folder", "{ss}", "path", path);
}

static void cancel(int id) {
        scoped_free char *text = xasprintf(
                "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":%d}}\n", id);
        say(text);
}

static void check_text(int id, bool failed, const char *words) {
        const json_t *result = json_object_get(world.message, "result");
        const char *text = json_get_string(json_array_get(json_object_get(result, "content"), 0), "text");
        assert_int_equal(json_get_uint(world.message, "id"), id);
        if (!text || !strstr(text, words))
                fail_msg("'%s' is not in %s", words, json_dumps(world.message, 0));
        assert_int_equal(json_get_bool(result, "isError"), failed);
}

static void expect(int id, bool failed, const char *words) {
        receive();
        check_text(id, failed, words);
}

static void expect_error(McpErrorCode code) {
        assert_int_equal(json_integer_value(json_object_get(json_object_get(receive(), "error"), "code")), code);
}

/* Both connections keep their order, so all that was sent before has been handled, and has caused no output. */
static void round_trip(void) {
        expect(call("sandbox_status", "{}"), false, "{\"name\":\"box\"}");
}

static int set_up(void **state) {
        int pair[2];
        socket_pair(pair);
        world = (struct World){ .folder = "/tmp/sbx-mcp-XXXXXX", .client = pair[0] };
        world.socket = xasprintf("%s/agent.sock", (char *)must(mkdtemp(world.folder)));
        server_start(pair[1], pair[1]);
        close(pair[1]);

        world.listener = unix_listen(world.socket, 0600, NULL);
        world.received = evbuffer_new();
        world.base = event_base_new();
        world.accepting = event_new(world.base, world.listener, EV_READ | EV_PERSIST, on_connection, NULL);
        return event_add(world.accepting, NULL);
}

static int tear_down(void **state) {
        shutdown(world.client, SHUT_WR);
        if (world.server)
                server_await_exit();
        rpc_peer_free(world.peer);
        event_free(world.accepting);
        event_base_free(world.base);
        evbuffer_free(world.received);
        json_decref(world.message);
        close(world.client);
        close(world.listener);
        unlink(world.socket);
        free(world.socket);
        return rmdir(world.folder);
}

static void the_tools_are_listed_with_their_arguments(void **state) {
        static const char *const wanted[][2] = { { "request_folder", "path" },
                                                 { "request_network", "rule" },
                                                 { "sandbox_status" } };
        request("tools/list", json_object(), NULL);
        const json_t *tools = json_object_get(json_object_get(receive(), "result"), "tools");
        assert_int_equal(json_array_size(tools), N_ELEMENTS(wanted));
        for (size_t i = 0; i < N_ELEMENTS(wanted); i++) {
                const json_t *tool = json_array_get(tools, i), *schema = json_object_get(tool, "inputSchema");
                assert_string_equal(json_get_string(tool, "name"), wanted[i][0]);
                assert_true(
                        streq(json_string_value(json_array_get(json_object_get(schema, "required"), 0)), wanted[i][1]));
        }
        request("tools/list", json_pack("{ss}", "cursor", "2"), NULL);
        expect_error(MCP_INVALID_PARAMS);
        call("request_root", "{}");
        expect_error(MCP_INVALID_PARAMS);
}

static void a_grant_tells_where_the_folder_is_and_what_was_withheld(void **state) {
        int id = call("request_folder", "{ss sb ss}", "path", "lib/../link/", "writable", true, "reason", "to fix it");
        json_auto_t *wanted = json_pack("{ss sb ss}", "path", "/usr/link", "writable", true, "reason", "to fix it");
        assert_true(json_equal(asked(0), wanted));
        rpc_call_reply(world.asked[0], json_pack("{sb ss sb}", "granted", true, "path", "/real", "writable", false));
        expect(id, false, "Granted: /real (read-only). It is mounted at that path. The user did not allow changes.");
}

static void a_rule_is_granted_refused_or_found_wrong(void **state) {
        int id = call("request_network", "{ss}", "rule", "@npm");
        assert_string_equal(json_get_string(asked(0), "rule"), "@npm");
        answer(0, true);
        expect(id, false, "Granted: @npm.");

        id = call("request_network", "{ss}", "rule", "@npm");
        answer(1, false);
        expect(id, true, "Not granted: @npm.");

        id = call("request_network", "{ss}", "rule", "@nmp");
        asked(2);
        rpc_call_fail(world.asked[2], &(Error){ EINVAL, "no such preset", "Did you mean @npm?" });
        expect(id, true, "no such preset. Did you mean @npm?");
}

static void bad_arguments_are_explained_to_the_model_and_ask_nobody(void **state) {
        scoped_free char *reason = xasprintf("%*s", LIMIT_REASON_BYTES + 1, "");
        expect(call("request_folder", "{}"), true, "path: is required");
        expect(call("request_folder", "{ss}", "pth", "/a"), true, "Did you mean");
        expect(ask_folder(""), true, "path");
        expect(ask_folder("~/notes"), true, "absolute path");
        expect(call("request_folder", "{ss ss}", "path", "/a", "writable", "yes"), true, "writable");
        expect(call("request_network", "{ss ss}", "rule", "a.test", "reason", reason), true, "reason");
        expect(call("request_network", "{ss si}", "rule", "a.test", "wait_seconds", LIMIT_MCP_WAIT_SECONDS + 1), true,
               "wait_seconds");
        round_trip();
        assert_int_equal(world.n_asked, 0);
}

static void a_request_outlasts_a_cancelled_call_and_equal_calls_join_it(void **state) {
        cancel(ask_folder("/a"));
        int second = call("request_folder", "{ss ss}", "path", "/a/", "reason", "other words");
        int third = ask_folder("/a"), writable = call("request_folder", "{ss sb}", "path", "/a", "writable", true);
        round_trip();
        assert_int_equal(world.n_asked, 2);
        assert_int_equal(world.n_withdrawn, 0);

        answer(0, true);
        expect(second, false, "Granted: /a");
        expect(third, false, "Granted: /a");
        answer(1, false);
        expect(writable, true, "Not granted: /a (writable)");
}

static void an_answer_that_nobody_waited_for_is_given_once(void **state) {
        cancel(ask_folder("/a"));
        round_trip();
        answer(0, false);
        round_trip();
        expect(ask_folder("/a"), true, "Not granted");
        assert_int_equal(world.n_asked, 1);

        int id = ask_folder("/a");
        answer(1, true);
        expect(id, false, "Granted");
}

static void a_call_shows_progress_and_gives_up_without_withdrawing(void **state) {
        int id = call_with("token", "request_folder", "{ss si}", "path", "/a", "wait_seconds", 1);
        while (json_object_get(receive(), "method"))
                continue;
        check_text(id, false, "Still waiting");

        id = call_with("again", "request_folder", "{ss}", "path", "/a");
        double last = 0;
        for (int i = 0; i < 3; i++) {
                const json_t *params = json_object_get(receive(), "params");
                assert_true(streq(json_get_string(params, "progressToken"), "again"));
                assert_true(json_number_value(json_object_get(params, "progress")) > last);
                last = json_number_value(json_object_get(params, "progress"));
        }
        assert_int_equal(world.n_withdrawn, 0);
        answer(0, true);
        while (json_object_get(receive(), "method"))
                continue;
        check_text(id, false, "Granted");
}

static void at_the_limit_an_uncollected_answer_goes_but_no_open_request(void **state) {
        for (int i = 0; i < LIMIT_MCP_QUESTIONS; i++) {
                scoped_free char *path = xasprintf("/%d", i);
                cancel(ask_folder(path));
        }
        expect(ask_folder("/more"), true, "already waiting");
        answer(5, false);
        answer(6, false);
        round_trip();
        int id = ask_folder("/more");
        answer(LIMIT_MCP_QUESTIONS, true);
        expect(id, false, "Granted");
        expect(ask_folder("/6"), true, "Not granted");
        assert_int_equal(world.n_withdrawn, 0);
}

static void a_lost_guest_agent_fails_the_call_and_is_dialled_again(void **state) {
        int id = ask_folder("/a");
        asked(0);
        rpc_peer_free(ptr_move(&world.peer));
        expect(id, true, "closed");
        round_trip();

        id = ask_folder("/a");
        asked(1);
        rpc_peer_free(ptr_move(&world.peer));
        expect(id, true, "closed");
        unlink(world.socket);
        expect(ask_folder("/a"), true, "only inside a sandbox");
        expect(call("sandbox_status", "{}"), true, "only inside a sandbox");
}

static void a_line_may_be_blank_or_long_but_not_too_long(void **state) {
        scoped_free char *longest = xasprintf("%-*s", LIMIT_MCP_MESSAGE_BYTES, PING);
        say("\n \r\n" PING "\r\n");
        assert_non_null(json_object_get(receive(), "result"));
        say(longest);
        say("\n");
        assert_non_null(json_object_get(receive(), "result"));
        say(longest);
        say(" \n");
        expect_error(MCP_INVALID_REQUEST);
        round_trip();
}

static void the_end_of_the_input_lets_quick_calls_finish_and_withdraws_the_rest(void **state) {
        ask_folder("/a");
        int id = call("sandbox_status", "{}");
        shutdown(world.client, SHUT_WR);
        expect(id, false, "box");
        server_await_exit();
        RUN_UNTIL(world.base, world.n_withdrawn == 1);
}

static void the_input_may_be_a_file_without_a_last_newline(void **state) {
        shutdown(world.client, SHUT_WR);
        server_await_exit();

        scoped_fd file = open(world.folder, O_TMPFILE | O_RDWR, 0600);
        assert_int_equal(pwrite(file, PING, strlen(PING), 0), strlen(PING));
        int pair[2];
        socket_pair(pair);
        close(world.client);
        world.client = pair[0];
        server_start(file, pair[1]);
        close(pair[1]);
        assert_non_null(json_object_get(receive(), "result"));
}

/* Ends the job that was opened by the call at `index`. Takes over `result`. */
static void job_finish(size_t index, json_t *result) {
        json_auto_t *owned = result;
        scoped_free char *text = json_dumps(owned, 0);
        size_t next = world.n_asked > index + 1 ? world.n_asked - 1 : index + 1;
        assert_true(json_equal(json_object_get(asked(next), "id"), json_object_get(asked(index), "id")));
        rpc_call_reply(world.asked[next], json_pack("{ss#}", "part", text, 5));
        asked(next + 1);
        rpc_call_reply(world.asked[next + 1], json_pack("{ss sb}", "part", text + 5, "last", true));
        rpc_call_reply(world.asked[index], NULL);
}

static void the_hosts_tools_come_in_pages_and_a_change_is_announced(void **state) {
        world.has_gateway = true;
        json_t *tools = json_array();
        for (int i = 0; i < LIMIT_TOOL_PAGE; i++)
                json_array_append_new(tools, json_pack("{so}", "name", json_sprintf("s__%d", i)));
        request("subscriptions/listen", json_pack("{s{sb}}", "notifications", "toolsListChanged", true), NULL);
        receive();
        request("tools/list", json_object(), NULL);
        job_finish(0, json_pack("{so s[s] ss}", "tools", tools, "unavailable", "x is down", "version", "v1"));

        const json_t *page = json_object_get(receive(), "result"), *listed = json_object_get(page, "tools");
        assert_int_equal(json_array_size(listed), LIMIT_TOOL_PAGE);
        assert_non_null(strstr(json_get_string(json_array_get(listed, 3), "description"), "x is down"));
        request("tools/list", json_pack("{ss}", "cursor", json_get_string(page, "nextCursor")), NULL);
        page = json_object_get(receive(), "result");
        assert_int_equal(json_array_size(json_object_get(page, "tools")), 4);
        assert_null(json_object_get(page, "nextCursor"));

        assert_string_equal(json_get_string(asked(3), "version"), "v1");
        rpc_call_reply(world.asked[3], json_pack("{ss}", "version", "v2"));
        assert_string_equal(json_get_string(receive(), "method"), "notifications/tools/list_changed");
        assert_string_equal(json_get_string(asked(4), "version"), "v2");
}

static void a_call_of_the_hosts_tool_has_progress_and_ends_with_its_cancellation(void **state) {
        world.has_gateway = true;
        int id = call_with("token", "s__t", "{si}", "a", 1);
        assert_string_equal(json_get_string(asked(0), "arguments"), "{\"a\":1}");
        asked(1);
        rpc_call_reply(world.asked[1], json_pack("{s[{si si}]}", "progress", "progress", 1, "total", 4));
        assert_true(json_number_value(json_object_get(json_object_get(receive(), "params"), "total")) == 4);
        asked(2);
        job_finish(0, json_pack("{s[{ss ss}]}", "content", "type", "text", "text", "done"));
        expect(id, false, "done");

        cancel(call("s__t", "{}"));
        round_trip();
        assert_int_equal(world.n_withdrawn, 2);
}

static void a_call_that_cannot_reach_the_host_fails_and_is_not_sent_again(void **state) {
        scoped_free char *long_text = xasprintf("%*s", LIMIT_TOOL_ARGUMENT_BYTES, "");
        expect(call("s__t", "{ss}", "a", long_text), true, "longer than");
        expect(call("s__t", "{}"), true, "may or may not have run");
        world.has_gateway = true;
        round_trip();
        assert_int_equal(world.n_asked, 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(the_tools_are_listed_with_their_arguments),
                TEST(a_grant_tells_where_the_folder_is_and_what_was_withheld),
                TEST(a_rule_is_granted_refused_or_found_wrong),
                TEST(bad_arguments_are_explained_to_the_model_and_ask_nobody),
                TEST(a_request_outlasts_a_cancelled_call_and_equal_calls_join_it),
                TEST(an_answer_that_nobody_waited_for_is_given_once),
                TEST(a_call_shows_progress_and_gives_up_without_withdrawing),
                TEST(at_the_limit_an_uncollected_answer_goes_but_no_open_request),
                TEST(a_lost_guest_agent_fails_the_call_and_is_dialled_again),
                TEST(the_hosts_tools_come_in_pages_and_a_change_is_announced),
                TEST(a_call_of_the_hosts_tool_has_progress_and_ends_with_its_cancellation),
                TEST(a_call_that_cannot_reach_the_host_fails_and_is_not_sent_again),
                TEST(a_line_may_be_blank_or_long_but_not_too_long),
                TEST(the_end_of_the_input_lets_quick_calls_finish_and_withdraws_the_rest),
                TEST(the_input_may_be_a_file_without_a_last_newline),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
