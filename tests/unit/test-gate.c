/* The gate between a scripted sbxd, a scripted guest and a client's socket; and its system-call filter. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/gate/confine.h"
#include "daemon/gate/gate.h"
#include "daemon/gate/net/network.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "tests/unit/loop.h"

static struct World {
        Gate gate;
        RpcPeer *sbxd, *agent;
        Channel *channel;
        struct bufferevent *stream;
        short stream_events;
        int client;
        struct evbuffer *client_input;

        RpcCall *request;
        size_t n_requests, n_withdrawn, n_ended, n_down, n_results, n_errors;
        Error error;
} world;
static struct event_base *base;

static void on_done(json_t *result, const Error *error, void *userdata) {
        world.n_results += result != NULL;
        world.n_errors += error != NULL;
        if (error)
                world.error = *error;
}

static void on_withdrawn(RpcCall *call, void *userdata) {
        world.n_withdrawn++;
        rpc_call_reply(call, NULL);
}

static int hold_request(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.request = call;
        world.n_requests++;
        rpc_call_on_cancel(call, on_withdrawn, NULL);
        return RPC_LATER;
}

static void on_notified(RpcPeer *peer, const char *method, json_t *params) {
        world.n_ended += streq(method, "session.ended");
        world.n_down += streq(method, "channel.down");
}

static const RpcField request_fields[] = { { "path", RPC_PATH }, { 0 } };
static const RpcMethod methods[] = {
        { "folder.request", hold_request, request_fields, sizeof(char *) },
        { "request.answer", hold_request, request_fields, sizeof(char *) }, /* which only the gate keeps a guest from */
        { 0 },
};
static const RpcMethod *const tables[] = { methods, NULL };
static const RpcPeerSpec peer_spec = { .tables = tables, .notified = on_notified };

static void on_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        world.agent = rpc_peer_new_stream(control, &peer_spec, NULL);
}

static void on_stream_event(struct bufferevent *stream, short what, void *userdata) {
        world.stream_events |= what;
}

static void on_opened(Channel *channel, struct bufferevent *stream, json_t *header, void *userdata) {
        assert_string_equal(json_get_string(header, "session"), "7");
        world.stream = stream;
        bufferevent_setcb(stream, NULL, NULL, on_stream_event, NULL);
        bufferevent_enable(stream, EV_READ);
}

static void on_closed(Channel *channel, const Error *why, void *userdata) {
}

static void call_gate(const char *method, json_t *params, int fd) {
        size_t before = world.n_results;
        rpc_call(world.sbxd, method, params, fd, 0, on_done, NULL);
        RUN_UNTIL(base, world.n_results > before);
        world.n_results--;
}

static void start_sbxd(void) {
        int fds[2];
        socket_pair(fds);
        daemon_accept(&world.gate, fds[0]);
        world.sbxd = rpc_peer_new(base, fds[1], &peer_spec, NULL);
        call_gate("gate.hello", json_pack("{si}", "version", 1), -1);
}

static int setup(void **state) {
        static const ChannelSpec spec = { on_ready, on_opened, on_closed };
        base = event_base_new();
        world = (struct World){ .gate.base = base, .client = -1, .client_input = evbuffer_new() };
        TAILQ_INIT(&world.gate.questions);
        world.gate.reports = reports_new(&world.gate);
        world.gate.network = network_new(&world.gate, NULL);
        start_sbxd();
        int fds[2];
        socket_pair(fds);
        world.channel = channel_new(base, fds[0], CHANNEL_GUEST, &spec, NULL);
        call_gate("channel.connect", NULL, fds[1]);
        return 0;
}

static int teardown(void **state) {
        fd_close(&world.client);
        channel_stream_reset(world.stream);
        rpc_peer_free(world.agent);
        channel_free(world.channel);
        rpc_peer_free(world.sbxd);
        RUN_UNTIL(base, !world.gate.daemon && !world.gate.channel && world.gate.n_attachments == 0);
        assert_int_equal(world.gate.n_questions, 0);
        if (world.gate.resume)
                event_free(world.gate.resume);
        network_free(world.gate.network);
        reports_free(world.gate.reports);
        evbuffer_free(world.client_input);
        event_base_loop(base, EVLOOP_NONBLOCK);
        event_base_free(base);
        return 0;
}

static RpcPending *request(const char *path) {
        return rpc_call(world.agent, "folder.request", json_pack("{ss}", "path", path), -1, 0, on_done, NULL);
}

static void attach(const char *mode) {
        int fds[2];
        socket_pair(fds);
        world.client = fds[0];
        call_gate("session.attach", json_pack("{ss ss}", "session", "7", "mode", mode), fds[1]);
        RUN_UNTIL(base, world.stream || !world.gate.guest);
}

static int client_next(uint8_t *type, size_t *size) {
        while (evbuffer_get_length(world.client_input) < 2 * LIMIT_FRAME_BYTES &&
               evbuffer_read(world.client_input, world.client, -1) > 0)
                continue;
        return frame_next(world.client_input, type, size);
}

static void expect_frame(FrameType wanted, const char *words) {
        uint8_t type = 0;
        size_t size = 0;
        RUN_UNTIL(base, client_next(&type, &size) == 1);
        assert_int_equal(type, wanted);
        assert_non_null(memmem(evbuffer_pullup(world.client_input, (ev_ssize_t)size), size, words, strlen(words)));
        evbuffer_drain(world.client_input, size);
}

static void guest_sends(FrameType type, const char *payload) {
        frame_add(bufferevent_get_output(world.stream), type, payload, strlen(payload));
}

static size_t guest_unread(void) {
        return evbuffer_get_length(bufferevent_get_input(world.stream));
}

static void only_checked_calls_of_the_guest_reach_sbxd(void **state) {
        request("relative");
        rpc_call(world.agent, "guest.call", NULL, -1, 0, on_done, NULL);
        rpc_call(world.agent, "request.answer", json_pack("{ss}", "path", "/own"), -1, 0, on_done, NULL);
        rpc_notify(world.agent, "channel.down", NULL);
        rpc_notify(world.agent, "session.ended", json_pack("{ss si}", "id", "7", "status", 256));
        request("/good");
        RUN_UNTIL(base, world.n_requests == 1 && world.n_errors == 3);
        assert_string_equal(json_get_string(rpc_call_params(world.request), "path"), "/good");
        assert_int_equal(world.n_ended + world.n_down, 0);
}

static void request_is_sent_again_when_sbxd_comes_back(void **state) {
        request("/before");
        RUN_UNTIL(base, world.n_requests == 1);
        rpc_peer_free(world.sbxd);
        request("/meanwhile");
        rpc_call(world.agent, "sandbox.status", NULL, -1, 0, on_done, NULL);
        RUN_UNTIL(base, world.n_errors == 1 && world.gate.n_questions == 2);

        start_sbxd();
        RUN_UNTIL(base, world.n_requests == 3);
        Error refusal;
        error_format(&refusal, ENOTCONN, NULL, "from sbxd itself");
        rpc_call_fail(world.request, &refusal);
        RUN_UNTIL(base, world.n_errors == 2);
        assert_string_equal(world.error.message, refusal.message);
}

static void request_is_withdrawn_when_the_guest_cancels_or_goes(void **state) {
        RpcPending *first = request("/a");
        request("/b");
        RUN_UNTIL(base, world.n_requests == 2);
        rpc_pending_cancel(first);
        RUN_UNTIL(base, world.n_withdrawn == 1);
        channel_free(ptr_move(&world.channel));
        RUN_UNTIL(base, world.n_withdrawn == 2 && world.n_down == 1);
}

static void waiting_requests_are_limited_and_never_crowd_out_the_end_of_a_session(void **state) {
        for (int i = 0; i < LIMIT_GUEST_QUESTIONS + 1; i++)
                request("/a");
        rpc_notify(world.agent, "session.ended", json_pack("{ss si}", "id", "7", "status", 0));
        RUN_UNTIL(base, world.n_ended == 1 && world.n_errors == 1);
        assert_int_equal(world.n_requests, LIMIT_GUEST_QUESTIONS);
        assert_int_equal(world.error.code, EDQUOT);
}

static void messages_over_the_rate_are_delayed_and_not_dropped(void **state) {
        const size_t count = 2 * LIMIT_GUEST_CALLS_PER_SECOND;
        uint64_t start = now_monotonic_ms();
        for (size_t i = 0; i < count; i++)
                rpc_notify(world.agent, "session.ended", json_pack("{ss si}", "id", "7", "status", 0));
        RUN_UNTIL(base, world.n_ended == count);
        assert_true(now_monotonic_ms() - start >= 900);
}

static void overlong_message_closes_the_channel_and_fails_calls_to_the_guest(void **state) {
        rpc_call(world.sbxd, "guest.call", json_pack("{ss}", "method", "folder.request"), -1, 0, on_done, NULL);
        RUN_UNTIL(base, world.n_requests == 1);
        scoped_free char *text = xasprintf("%*s", LIMIT_GUEST_MESSAGE_BYTES, "");
        rpc_call_reply(world.request, json_pack("{ss}", "text", text));
        RUN_UNTIL(base, world.n_down == 1 && world.n_errors == 1);
        attach("attach");
        expect_frame(FRAME_ERROR, "is down");
}

static void frames_pass_each_way_in_their_own_direction_only(void **state) {
        attach("attach");
        loop_send(base, world.client, "\22\0\0\0\0\1\0\0\0\2hi", 12);
        shutdown(world.client, SHUT_WR);
        RUN_UNTIL(base, guest_unread() > 0);
        assert_int_equal(guest_unread(), 7);
        guest_sends(FRAME_INPUT, "backwards");
        guest_sends(FRAME_OUTPUT, "out");
        guest_sends(FRAME_EXIT, "{}");
        guest_sends(FRAME_OUTPUT, "too late");
        expect_frame(FRAME_OUTPUT, "out");
        expect_frame(FRAME_EXIT, "{}");
        RUN_UNTIL(base, evbuffer_read(world.client_input, world.client, -1) == 0);
        assert_int_equal(evbuffer_get_length(world.client_input), 0);
}

static void reader_of_output_cannot_type(void **state) {
        attach("follow");
        loop_send(base, world.client, "\1\0\0\0\2hi", 7);
        fd_close(&world.client);
        RUN_UNTIL(base, world.stream_events);
        assert_int_equal(guest_unread(), 0);
}

static void slow_client_holds_the_guest_back_and_loses_nothing(void **state) {
        attach("attach");
        scoped_free char *block = xasprintf("%*s", LIMIT_FRAME_BYTES, "end");
        for (int i = 0; i < 128; i++)
                guest_sends(FRAME_OUTPUT, block);
        guest_sends(FRAME_EXIT, "{}");
        loop_settle(base);
        assert_true(evbuffer_get_length(bufferevent_get_output(world.stream)) > 6 * MIB);
        channel_stream_close(ptr_move(&world.stream));
        for (int i = 0; i < 128; i++)
                expect_frame(FRAME_OUTPUT, "end");
        expect_frame(FRAME_EXIT, "{}");
}

static void client_that_leaves_while_held_back_is_noticed(void **state) {
        attach("attach");
        static const uint8_t frame[FRAME_HEADER_BYTES + 4096] = { FRAME_INPUT, 0, 0, 16, 0 };
        size_t sent = 0;
        for (int refusals = 0; refusals < 50 && sent < 8 * MIB; loop_turn(base))
                if (write(world.client, frame, sizeof(frame)) > 0)
                        sent += sizeof(frame);
                else
                        refusals++;
        assert_in_range(sent, CHANNEL_WINDOW_BYTES, 4 * MIB);
        fd_close(&world.client);
        RUN_UNTIL(base, world.stream_events && world.gate.n_attachments == 0);
}

static void stream_that_breaks_inside_a_frame_ends_in_a_whole_error(void **state) {
        attach("attach");
        guest_sends(FRAME_OUTPUT, "whole");
        bufferevent_write(world.stream, "\20\0\0\0\11half", 9);
        expect_frame(FRAME_OUTPUT, "whole");
        channel_free(ptr_move(&world.channel));
        expect_frame(FRAME_ERROR, "broke");
}

static void overlong_frame_ends_only_its_attachment(void **state) {
        attach("attach");
        bufferevent_write(world.stream, "\20\377\0\0\0", 5);
        expect_frame(FRAME_ERROR, "too long");
        assert_non_null(world.gate.guest);
}

static int status_after_filtered_call(long number, long second, long third, long fourth) {
        pid_t child = fork();
        if (child == 0) {
                if (confine_system_calls(NULL) == 0)
                        syscall(number, -1L, second, third, fourth, -1L, 0L); /* every call is aimed at nothing */
                syscall(SYS_exit_group, 0);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void filter_allows_talking_and_kills_for_dialling_opening_or_running(void **state) {
        assert_int_equal(status_after_filtered_call(SYS_sendmsg, 0, MSG_NOSIGNAL, 0), 0);
        assert_int_equal(status_after_filtered_call(SYS_sendmsg, 0, MSG_FASTOPEN, 0), SIGSYS);
        assert_int_equal(status_after_filtered_call(SYS_mmap, 0, PROT_READ, 0), 0);
        assert_int_equal(status_after_filtered_call(SYS_mmap, 0, PROT_EXEC, 0), SIGSYS);
        static const long forbidden[] = { SYS_socket, SYS_connect,  SYS_bind,       SYS_listen,
                                          SYS_sendto, SYS_sendmmsg, SYS_setsockopt, SYS_openat,
                                          SYS_execve, SYS_ioctl,    SYS_tgkill,     SYS_io_uring_setup };
        for (size_t i = 0; i < N_ELEMENTS(forbidden); i++)
                assert_int_equal(status_after_filtered_call(forbidden[i], 0, 0, 0), SIGSYS);
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        const struct CMUnitTest tests[] = {
                TEST(only_checked_calls_of_the_guest_reach_sbxd),
                TEST(request_is_sent_again_when_sbxd_comes_back),
                TEST(request_is_withdrawn_when_the_guest_cancels_or_goes),
                TEST(waiting_requests_are_limited_and_never_crowd_out_the_end_of_a_session),
                TEST(messages_over_the_rate_are_delayed_and_not_dropped),
                TEST(overlong_message_closes_the_channel_and_fails_calls_to_the_guest),
                TEST(frames_pass_each_way_in_their_own_direction_only),
                TEST(reader_of_output_cannot_type),
                TEST(slow_client_holds_the_guest_back_and_loses_nothing),
                TEST(client_that_leaves_while_held_back_is_noticed),
                TEST(stream_that_breaks_inside_a_frame_ends_in_a_whole_error),
                TEST(overlong_frame_ends_only_its_attachment),
                TEST(filter_allows_talking_and_kills_for_dialling_opening_or_running),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
