/* A JSON-RPC peer, against raw bytes and against another peer. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <event2/buffer.h>

#include "proto/limits.h"
#include "proto/rpc.h"
#include "tests/unit/loop.h"

#define CALL(id, method) "{\"jsonrpc\":\"2.0\",\"id\":" #id ",\"method\":\"" method "\"}"
#define NOTIFICATION(method) "{\"jsonrpc\":\"2.0\",\"method\":\"" method "\"}"

static struct World {
        struct event_base *base;
        RpcPeer *server, *client;
        int raw, taken;
        struct evbuffer *received;
        json_t *reply;
        bool raw_ended;

        RpcCall *held[LIMIT_CALLS_PER_CONNECTION + 1];
        size_t n_held, n_echoed, n_cancelled, n_closed, n_results, n_errors;
        Error why, error;
} world;

typedef struct Echo {
        const char *text;
} Echo;

static const RpcField echo_fields[] = { { "text", RPC_STRING, RPC_OPTIONAL, offsetof(Echo, text) }, { 0 } };

static int echo(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.n_echoed++;
        *result = json_pack("{ss*}", "text", ((const Echo *)params)->text);
        return 0;
}

static int refuse(RpcCall *call, const void *params, json_t **result, Error *error) {
        return error_set(error, EDQUOT, "Ask for less.", "too much");
}

static void on_cancel(RpcCall *call, void *userdata) {
        world.n_cancelled++;
}

static int hold(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.held[world.n_held++] = call;
        rpc_call_on_cancel(call, on_cancel, NULL);
        return RPC_LATER;
}

static int quit(RpcCall *call, const void *params, json_t **result, Error *error) {
        rpc_peer_free(ptr_move(&world.server));
        return 0;
}

static int write_to_fd(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_fd fd = rpc_call_take_fd(call);
        const char *text = ((const Echo *)params)->text;
        return fd >= 0 && write(fd, text, strlen(text)) > 0 ? 0 : error_set(error, EINVAL, NULL, "no descriptor");
}

static int hand_over(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.taken = rpc_call_reply_and_take_socket(call, json_object(), error);
        return world.taken < 0 ? world.taken : RPC_LATER;
}

static const RpcMethod methods[] = {
        { "echo", echo, echo_fields, sizeof(Echo) },
        { "write", write_to_fd, echo_fields, sizeof(Echo) },
        { "refuse", refuse },
        { "hold", hold },
        { "quit", quit },
        { "hand_over", hand_over },
        { 0 },
};
static const RpcMethod *const tables[] = { methods, NULL };

static void on_closed(RpcPeer *peer, const Error *why) {
        world.n_closed++;
        world.why = *why;
        rpc_peer_free(ptr_move(peer == world.server ? &world.server : &world.client));
}

static const RpcPeerSpec server_spec = { .tables = tables, .server_only = true, .closed = on_closed };
static const RpcPeerSpec helper_spec = { .tables = tables, .accept_fds = true, .closed = on_closed };
static const RpcPeerSpec strict_spec = { .tables = tables, .strict = true, .message_max = 200, .closed = on_closed };

static void serve(const RpcPeerSpec *spec) {
        int fds[2];
        socket_pair(fds);
        world.server = rpc_peer_new(world.base, fds[0], spec, NULL);
        world.raw = fds[1];
}

static void serve_a_peer(const RpcPeerSpec *spec) {
        serve(spec);
        world.client = rpc_peer_new(world.base, fd_move(&world.raw), &helper_spec, NULL);
}

static void release_held(void) {
        while (world.n_held > 0)
                rpc_call_reply(world.held[--world.n_held], NULL);
}

static int setup(void **state) {
        world = (struct World){ .base = event_base_new(), .received = evbuffer_new(), .raw = -1, .taken = -1 };
        return 0;
}

static int teardown(void **state) {
        rpc_peer_free(ptr_move(&world.server));
        rpc_peer_free(ptr_move(&world.client));
        release_held();
        fd_close(&world.raw);
        fd_close(&world.taken);
        json_decref(world.reply);
        evbuffer_free(world.received);
        event_base_free(world.base);
        return 0;
}

static void say(const char *text) {
        assert_true(loop_send(world.base, world.raw, text, strlen(text)));
}

static bool line_is_there(void) {
        world.raw_ended |= evbuffer_read(world.received, world.raw, -1) == 0;
        return evbuffer_search(world.received, "\n", 1, NULL).pos >= 0;
}

static json_t *hear(void) {
        RUN_UNTIL(world.base, line_is_there());
        scoped_free char *line = evbuffer_readln(world.received, NULL, EVBUFFER_EOL_LF);
        json_decref(world.reply);
        return world.reply = json_loads(line, 0, NULL);
}

static json_int_t code_of(const json_t *reply) {
        return json_integer_value(json_object_get(json_object_get(reply, "error"), "code"));
}

static const char *kind_of(const json_t *reply) {
        const char *kind = json_get_string(json_object_get(json_object_get(reply, "error"), "data"), "kind");
        return kind ? kind : "none";
}

static void on_done(json_t *result, const Error *error, void *userdata) {
        assert_true(!result != !error);
        world.n_results += result != NULL;
        world.n_errors += error != NULL;
        if (error)
                world.error = *error;
}

static void call_is_answered_even_when_it_comes_byte_by_byte(void **state) {
        serve(&server_spec);
        for (const char *c = "\r\n{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"echo\",\"params\":{\"text\":\"é\"}}\n";
             *c; c++) {
                say((char[]){ *c, 0 });
                loop_turn(world.base);
        }
        assert_string_equal(json_get_string(hear(), "id"), "a");
        assert_string_equal(json_get_string(json_object_get(world.reply, "result"), "text"), "é");
}

static void bad_messages_get_their_codes_and_the_connection_goes_on(void **state) {
        static const struct {
                const char *line;
                int code;
        } cases[] = {
                { "{", -32700 },
                { "\"\xff\"", -32700 },
                { "{\"id\":1,\"id\":2}", -32700 },
                { "7", -32600 },
                { "[]", -32600 },
                { "{\"jsonrpc\":\"1.0\",\"id\":1,\"method\":\"echo\"}", -32600 },
                { "{\"jsonrpc\":\"2.0\",\"id\":{},\"method\":\"echo\"}", -32600 },
                { "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"echo\",\"fd\":true}", -32600 },
                { "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}", -32600 },
                { CALL(1, "nothing"), -32601 },
                { "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"echo\",\"params\":[1]}", -32602 },
                { "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"echo\",\"params\":{\"text\":1}}", -32602 },
                { "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"echo\",\"params\":{\"test\":\"\"}}", -32602 },
                { CALL(1, "refuse"), -32000 },
                { CALL(1, "echo"), 0 },
        };
        serve(&server_spec);
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                say(cases[i].line);
                say("\n");
                assert_int_equal(code_of(hear()), cases[i].code);
        }
        assert_int_equal(world.n_echoed, 1);
}

static void notifications_run_and_get_no_answer(void **state) {
        serve(&server_spec);
        say(NOTIFICATION("echo") "\n" NOTIFICATION("nothing") "\n[" NOTIFICATION("echo") "]\n" CALL(9, "echo") "\n");
        assert_int_equal(json_get_uint(hear(), "id"), 9);
        assert_int_equal(world.n_echoed, 3);
}

static void batch_is_answered_once_its_slowest_call_is(void **state) {
        serve(&server_spec);
        say("[" CALL(1, "hold") "," NOTIFICATION("echo") ",5," CALL(2, "echo") "]\n");
        loop_settle(world.base);
        assert_false(line_is_there());
        release_held();
        assert_int_equal(json_array_size(hear()), 3);
        assert_int_equal(code_of(json_array_get(world.reply, 0)), -32600);
        assert_int_equal(json_get_uint(json_array_get(world.reply, 2), "id"), 1);
}

static void say_batch(size_t count) {
        for (size_t i = 0; i < count; i++)
                say(i ? "," CALL(1, "echo") : "[" CALL(1, "echo"));
        say("]\n");
}

static void batch_past_the_limit_is_refused_whole(void **state) {
        serve(&server_spec);
        say_batch(LIMIT_BATCH_CALLS + 1);
        assert_int_equal(code_of(hear()), -32600);
        assert_int_equal(world.n_echoed, 0);
        say_batch(LIMIT_BATCH_CALLS);
        assert_int_equal(json_array_size(hear()), LIMIT_BATCH_CALLS);
}

static void say_padded_call(size_t size) {
        scoped_free char *line = xasprintf("%-*s\n", (int)size, CALL(1, "echo"));
        say(line);
}

static void message_past_the_size_limit_gets_an_error_and_then_the_end(void **state) {
        serve(&server_spec);
        say_padded_call(LIMIT_MESSAGE_BYTES);
        assert_int_equal(code_of(hear()), 0);
        say_padded_call(LIMIT_MESSAGE_BYTES + 1);
        assert_string_equal(kind_of(hear()), "too_large");
        RUN_UNTIL(world.base, world.n_closed == 1);
}

static void nesting_is_limited_outside_strings_only(void **state) {
        for (size_t depth = LIMIT_MESSAGE_DEPTH; depth <= LIMIT_MESSAGE_DEPTH + 1; depth++) {
                char text[4 * LIMIT_MESSAGE_DEPTH] = "";
                memset(text, '[', depth);
                memset(stpcpy(text + depth, "\"\\\"[[\""), ']', depth);
                json_auto_t *message = NULL;
                assert_int_equal(rpc_parse(text, strlen(text), &message, NULL),
                                 depth > LIMIT_MESSAGE_DEPTH ? -EMSGSIZE : 0);
        }
}

static void calls_past_the_limit_are_refused_until_some_end(void **state) {
        serve(&server_spec);
        for (int i = 0; i < LIMIT_CALLS_PER_CONNECTION; i++)
                say(CALL(1, "hold") "\n");
        say(CALL(2, "echo") "\n");
        assert_string_equal(kind_of(hear()), "limit");
        assert_int_equal(world.n_held, LIMIT_CALLS_PER_CONNECTION);
        rpc_call_reply(world.held[--world.n_held], NULL);
        hear();
        say(CALL(2, "echo") "\n");
        assert_int_equal(code_of(hear()), 0);
}

static void server_stops_reading_a_client_that_does_not_read(void **state) {
        serve(&server_spec);
        scoped_free char *line =
                xasprintf("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"echo\",\"params\":{\"text\":\"%1000s\"}}\n", "");
        size_t sent = 0;
        for (int refusals = 0; refusals < 50 && sent < 10000; loop_turn(world.base))
                if (write(world.raw, line, strlen(line)) > 0)
                        sent++;
                else
                        refusals++;
        assert_in_range(sent, 1, 9999);
        assert_in_range(rpc_peer_unsent_bytes(world.server), 1, 128 * KIB);
        for (size_t i = 0; i < sent; i++)
                assert_int_equal(code_of(hear()), 0);
}

static void peer_gives_up_on_an_end_that_does_not_read(void **state) {
        serve(&strict_spec);
        for (int i = 0; i < 100000 && !rpc_peer_has_ended(world.server); i++)
                rpc_notify(world.server, "news", NULL);
        RUN_UNTIL(world.base, world.n_closed == 1);
        assert_non_null(strstr(world.why.message, "stopped reading"));
}

static void half_closed_client_gets_its_answers(void **state) {
        serve(&server_spec);
        say(CALL(1, "hold")); /* the last line needs no newline */
        shutdown(world.raw, SHUT_WR);
        loop_settle(world.base);
        assert_int_equal(world.n_held, 1);
        assert_int_equal(world.n_cancelled, 0);
        release_held();
        assert_int_equal(json_get_uint(hear(), "id"), 1);
        RUN_UNTIL(world.base, world.n_closed == 1);
}

static void hang_up_cancels_waiting_calls_even_after_a_half_close(void **state) {
        serve(&server_spec);
        say(CALL(1, "hold") "\n[" CALL(2, "hold") "]\n");
        shutdown(world.raw, SHUT_WR);
        loop_settle(world.base);
        fd_close(&world.raw);
        RUN_UNTIL(world.base, world.n_closed == 1);
        assert_int_equal(world.n_cancelled, 2);
        assert_null(rpc_call_peer(world.held[0]));
}

static void strict_peer_closes_at_the_first_bad_message(void **state) {
        serve(&strict_spec);
        say(CALL(1, "echo") "\nnonsense\n" CALL(2, "echo") "\n");
        RUN_UNTIL(world.base, world.n_closed == 1);
        assert_int_equal(world.why.code, EBADMSG);
        assert_int_equal(world.n_echoed, 1);
}

static void paused_peer_takes_nothing_and_loses_nothing(void **state) {
        serve(&server_spec);
        rpc_peer_pause(world.server, true);
        say(CALL(1, "echo") "\n");
        loop_settle(world.base);
        assert_int_equal(world.n_echoed, 0);
        rpc_peer_pause(world.server, false);
        assert_int_equal(code_of(hear()), 0);
}

static void socket_is_handed_over_only_when_nothing_else_is_outstanding(void **state) {
        serve(&server_spec);
        say(CALL(1, "hold") "\n" CALL(2, "hand_over") "\n");
        assert_string_equal(kind_of(hear()), "wrong_state");
        release_held();
        hear();

        say(CALL(3, "hand_over") "\n");
        assert_int_equal(code_of(hear()), 0);
        RUN_UNTIL(world.base, world.n_closed == 1);
        say("frames");
        char text[16] = "";
        assert_int_equal(read(world.taken, text, sizeof(text)), 6);
        assert_false(line_is_there() || world.raw_ended);
}

static void handler_may_free_its_peer(void **state) {
        serve(&server_spec);
        say("[" CALL(1, "hold") "," CALL(2, "quit") "," CALL(3, "echo") "]\n" CALL(4, "echo") "\n");
        RUN_UNTIL(world.base, !line_is_there() && world.raw_ended);
        assert_int_equal(world.n_cancelled, 1);
        assert_int_equal(world.n_echoed + world.n_closed, 0);
}

static void error_keeps_its_kind_and_hint_across_the_wire(void **state) {
        serve_a_peer(&helper_spec);
        rpc_call(world.client, "refuse", NULL, -1, 0, on_done, NULL);
        rpc_call(world.server, "echo", NULL, -1, 0, on_done, NULL);
        RUN_UNTIL(world.base, world.n_errors == 1 && world.n_results == 1);
        assert_int_equal(world.error.code, EDQUOT);
        assert_string_equal(world.error.message, "too much");
        assert_string_equal(world.error.hint, "Ask for less.");
}

static void cancel_and_deadline_both_reach_the_other_end(void **state) {
        serve_a_peer(&helper_spec);
        rpc_pending_cancel(rpc_call(world.client, "hold", NULL, -1, 0, on_done, NULL));
        rpc_call(world.client, "hold", NULL, -1, 10, on_done, NULL);
        RUN_UNTIL(world.base, world.n_cancelled == 2);
        release_held();
        loop_settle(world.base);
        assert_int_equal(world.n_results, 0);
        assert_int_equal(world.n_errors, 1);
        assert_int_equal(world.error.code, ETIMEDOUT);
}

static void each_descriptor_arrives_with_its_own_call(void **state) {
        serve_a_peer(&helper_spec);
        scoped_free char *filler = xasprintf("%300000s", ""); /* so that the rest queues behind it */
        rpc_call(world.client, "echo", json_pack("{ss}", "text", filler), -1, 0, on_done, NULL);
        int pipes[40][2];
        for (size_t i = 0; i < N_ELEMENTS(pipes); i++) {
                assert_int_equal(pipe2(pipes[i], O_NONBLOCK), 0);
                rpc_call(world.client, "write", json_pack("{ss}", "text", (char[]){ (char)('A' + i), 0 }), pipes[i][1],
                         0, on_done, NULL);
                rpc_notify(world.client, "echo", NULL);
        }
        RUN_UNTIL(world.base, world.n_results == N_ELEMENTS(pipes) + 1);
        for (size_t i = 0; i < N_ELEMENTS(pipes); i++) {
                char text[2];
                assert_int_equal(read(pipes[i][0], text, 2), 1);
                assert_int_equal(text[0], 'A' + i);
                assert_int_equal(read(pipes[i][0], text, 2), 0); /* no copy stayed open */
                close(pipes[i][0]);
        }
}

/* Takes over `fd`. */
static void say_with_fd(const char *text, int fd) {
        union {
                struct cmsghdr header;
                char room[CMSG_SPACE(sizeof(int))];
        } control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
        memcpy(CMSG_DATA(&control.header), &fd, sizeof(int));
        struct msghdr message = { .msg_iov = &(struct iovec){ (char *)text, strlen(text) },
                                  .msg_iovlen = 1,
                                  .msg_control = &control,
                                  .msg_controllen = sizeof(control) };
        assert_int_equal(sendmsg(world.raw, &message, 0), strlen(text));
        close(fd);
}

static void call_whose_descriptor_was_lost_does_not_get_the_next_ones(void **state) {
        serve(&helper_spec);
        int lost[2], next[2];
        assert_int_equal(pipe2(lost, O_NONBLOCK) | pipe2(next, O_NONBLOCK), 0);
        say_with_fd("{\"jsonrpc\":\"2.0\",\"method\":\"write\",\"fd\":true,", lost[1]);
        struct rlimit files;
        assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, files.rlim_max }), 0);
        loop_settle(world.base);
        assert_int_equal(setrlimit(RLIMIT_NOFILE, &files), 0);

        say("\"params\":{\"text\":\"A\"}}\n");
        say_with_fd("{\"jsonrpc\":\"2.0\",\"method\":\"write\",\"fd\":true,\"params\":{\"text\":\"B\"}}\n", next[1]);
        char text[3] = "";
        RUN_UNTIL(world.base, read(next[0], text, 2) > 0);
        assert_string_equal(text, "B");
        close(lost[0]);
        close(next[0]);
}

static void peer_that_takes_no_descriptors_keeps_none(void **state) {
        serve_a_peer(&server_spec);
        int ends[2];
        assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
        rpc_call(world.client, "write", json_pack("{ss}", "text", "x"), ends[1], 0, on_done, NULL);
        RUN_UNTIL(world.base, world.n_errors == 1);
        assert_int_equal(read(ends[0], (char[1]){ 0 }, 1), 0);
        close(ends[0]);
}

static void on_done_free_client(json_t *result, const Error *error, void *userdata) {
        on_done(result, error, NULL);
        if (world.n_results + world.n_errors == 1)
                rpc_peer_free(ptr_move(&world.client));
}

static void answer_callback_may_free_its_peer(void **state) {
        serve_a_peer(&server_spec);
        for (int i = 0; i < 3; i++)
                rpc_call(world.client, "echo", NULL, -1, 0, on_done_free_client, NULL);
        RUN_UNTIL(world.base, !world.client);
        assert_int_equal(world.n_results, 1);
        assert_int_equal(world.n_errors, 2);
        assert_int_equal(world.error.code, ENOTCONN);
}

static void callback_may_free_a_peer_that_is_being_freed(void **state) {
        serve_a_peer(&server_spec);
        rpc_call(world.client, "hold", NULL, -1, 0, on_done_free_client, NULL);
        rpc_peer_free(world.client);
        assert_int_equal(world.n_errors, 1);
}

static void refusal_is_heard_although_the_call_could_not_be_sent(void **state) {
        serve(&helper_spec);
        say("{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{\"message\":\"full\",\"data\":{\"kind\":\"limit\"}}}\n");
        fd_close(&world.raw);
        rpc_call(world.server, "echo", NULL, -1, 0, on_done, NULL);
        assert_int_equal(world.n_errors, 0); /* never from inside the call */
        RUN_UNTIL(world.base, world.n_closed == 1);
        assert_int_equal(world.error.code, EDQUOT);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        const struct CMUnitTest tests[] = {
                TEST(call_is_answered_even_when_it_comes_byte_by_byte),
                TEST(bad_messages_get_their_codes_and_the_connection_goes_on),
                TEST(notifications_run_and_get_no_answer),
                TEST(batch_is_answered_once_its_slowest_call_is),
                TEST(batch_past_the_limit_is_refused_whole),
                TEST(message_past_the_size_limit_gets_an_error_and_then_the_end),
                TEST(nesting_is_limited_outside_strings_only),
                TEST(calls_past_the_limit_are_refused_until_some_end),
                TEST(server_stops_reading_a_client_that_does_not_read),
                TEST(peer_gives_up_on_an_end_that_does_not_read),
                TEST(half_closed_client_gets_its_answers),
                TEST(hang_up_cancels_waiting_calls_even_after_a_half_close),
                TEST(strict_peer_closes_at_the_first_bad_message),
                TEST(paused_peer_takes_nothing_and_loses_nothing),
                TEST(socket_is_handed_over_only_when_nothing_else_is_outstanding),
                TEST(handler_may_free_its_peer),
                TEST(error_keeps_its_kind_and_hint_across_the_wire),
                TEST(cancel_and_deadline_both_reach_the_other_end),
                TEST(each_descriptor_arrives_with_its_own_call),
                TEST(call_whose_descriptor_was_lost_does_not_get_the_next_ones),
                TEST(peer_that_takes_no_descriptors_keeps_none),
                TEST(answer_callback_may_free_its_peer),
                TEST(callback_may_free_a_peer_that_is_being_freed),
                TEST(refusal_is_heard_although_the_call_could_not_be_sent),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
