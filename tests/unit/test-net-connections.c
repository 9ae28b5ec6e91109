/* The gate's connections and reports, between a scripted sbxd and socket pairs for the guest and the origin. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/gate/credentials/credentials.h"
#include "daemon/gate/net/network.h"
#include "daemon/gate/net/policy.h"
#include "proto/limits.h"
#include "tests/unit/client-hello.h"
#include "tests/unit/loop.h"

#define RULE "{\"host\": \"good.test\", \"port\": 7, \"lan\": true}"
#define NARROWED "{\"rules\": [{\"host\": \"good.test\", \"port\": 7, \"lan\": true, \"methods\": [\"GET\"]}]}"

static struct World {
        Gate gate;
        RpcPeer *sbxd;
        int guest, origin;
        RpcCall *asked; /* the latest network.connect */
        size_t n_asked, n_withdrawn, n_answers;
        bool log_is_full, woken;
        json_t *events;
} world;
static struct event_base *base;

static void on_withdrawn(RpcCall *call, void *userdata) {
        Error error;
        error_format(&error, ECANCELED, NULL, "cancelled");
        world.n_withdrawn++;
        rpc_call_fail(call, &error);
}

static int hold(RpcCall *call, const void *params, json_t **result, Error *error) {
        world.asked = call;
        world.n_asked++;
        rpc_call_on_cancel(call, on_withdrawn, NULL);
        return RPC_LATER;
}

static int record(RpcCall *call, const void *params, json_t **result, Error *error) {
        if (world.log_is_full)
                return error_set(error, ENOSPC, NULL, "the log is full");
        return json_array_extend(world.events, *(json_t *const *)params);
}

static void on_done(json_t *result, const Error *error, void *userdata) {
        world.n_answers += result != NULL;
}

static void call_gate(const char *method, json_t *params) {
        size_t before = world.n_answers;
        rpc_call(world.sbxd, method, params, -1, 0, on_done, NULL);
        RUN_UNTIL(base, world.n_answers > before);
}

static void set_policy(const char *text) {
        json_t *policy = json_pack("{s{ss ss} ss}", "ca", "certificate", "", "key", "", "trust", "");
        assert_int_equal(json_object_update_new(policy, json_loads(text, 0, NULL)), 0);
        call_gate("policy.set", policy);
}

static void start_sbxd(void) {
        static const RpcField connect_fields[] = { { "host", RPC_JSON }, { "port", RPC_JSON }, { 0 } };
        static const RpcField report_fields[] = { { "events", RPC_JSON }, { 0 } };
        static const RpcMethod methods[] = { { "network.connect", hold, connect_fields, sizeof(json_t *) },
                                             { "audit.report", record, report_fields, sizeof(json_t *) },
                                             { 0 } };
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables };
        int fds[2];
        socket_pair(fds);
        daemon_accept(&world.gate, fds[0]);
        world.sbxd = rpc_peer_new(base, fds[1], &spec, NULL);
        call_gate("gate.hello", json_pack("{si}", "version", 1));
}

static void stop_sbxd(void) {
        rpc_peer_free(ptr_move(&world.sbxd));
        RUN_UNTIL(base, !world.gate.daemon);
}

static int setup(void **state) {
        base = event_base_new();
        world = (struct World){ .gate.base = base, .guest = -1, .origin = -1, .events = json_array() };
        TAILQ_INIT(&world.gate.questions);
        world.gate.reports = reports_new(&world.gate);
        world.gate.network = network_new(&world.gate, NULL);
        start_sbxd();
        set_policy("{\"rules\": [" RULE ", {\"host\": \"good.test\"}]}");
        return 0;
}

static int teardown(void **state) {
        fd_close(&world.guest);
        fd_close(&world.origin);
        stop_sbxd();
        network_free(world.gate.network);
        credentials_free(&world.gate);
        reports_free(world.gate.reports);
        policy_free(world.gate.policy);
        json_decref(world.events);
        event_base_loop(base, EVLOOP_NONBLOCK);
        event_base_free(base);
        return 0;
}

static int dial(uint16_t port) {
        int fds[2];
        socket_pair(fds);
        connection_start(world.gate.network, fds[0], "good.test", port);
        return fds[1];
}

static void open_connection(uint16_t port, bool private, bool once) {
        fd_close(&world.guest);
        fd_close(&world.origin);
        RUN_UNTIL(base, world.gate.network->n_sockets == 0);
        world.asked = NULL;
        world.guest = dial(port);
        RUN_UNTIL(base, world.asked);

        int fds[2];
        socket_pair(fds);
        world.origin = fds[1];
        rpc_call_attach_fd(world.asked, fds[0]);
        rpc_call_reply(world.asked, json_pack("{sb sb}", "private", private, "once", once));
        RUN_UNTIL(base, world.gate.network->n_asking == 0);
}

static bool has_ended(int fd) {
        ssize_t n = recv(fd, &(char){ 0 }, 1, MSG_PEEK);
        return n == 0 || (n < 0 && errno != EAGAIN);
}

static void assert_passes(int from, int to, const char *text) {
        char got[100] = "";
        assert_true(loop_send(base, from, text, strlen(text)));
        RUN_UNTIL(base, recv(to, got, sizeof(got) - 1, 0) >= 0);
        assert_string_equal(got, text);
}

static void assert_ended_for(const char *words) {
        RUN_UNTIL(base, has_ended(world.guest) && has_ended(world.origin) && json_array_size(world.events) > 0);
        const char *detail = json_get_string(json_array_get(world.events, 0), "detail");
        if (!strstr(detail, words))
                fail_msg("ended because %s", detail);
        json_array_clear(world.events);
}

static void either_end_may_speak_first_and_close_its_half_first(void **state) {
        for (int i = 0; i < 2; i++) {
                open_connection(7, false, false);
                int first = i ? world.guest : world.origin, second = i ? world.origin : world.guest;
                assert_passes(first, second, "hello");
                shutdown(first, SHUT_WR);
                RUN_UNTIL(base, has_ended(second));
                assert_passes(second, first, "still here");
                shutdown(second, SHUT_WR);
                RUN_UNTIL(base, has_ended(first) && world.gate.network->n_sockets == 0);
        }
}

static void last_words_of_a_lost_origin_are_delivered_before_the_reset(void **state) {
        open_connection(7, false, false);
        assert_passes(world.origin, world.guest, "220 ready\r\n");
        loop_send(base, world.origin, "421 bye", 7);
        fd_close(&world.origin);
        loop_send(base, world.guest, "too late", 8);
        loop_settle(base);
        assert_int_equal(world.gate.network->n_sockets, 1);
        assert_int_equal(recv(world.guest, (char[100]){ 0 }, 100, 0), 7);
        RUN_UNTIL(base, world.gate.network->n_sockets == 0);
}

static void hello_for_another_server_never_reaches_the_origin(void **state) {
        open_connection(7, false, false);
        Hello hello = client_hello("good.test", 1, 20);
        loop_send(base, world.guest, hello.bytes, hello.size);
        RUN_UNTIL(base, recv(world.origin, hello.bytes, sizeof(hello.bytes), 0) == (ssize_t)hello.size);

        open_connection(7, false, false);
        hello = client_hello("other.test", 1, 20);
        for (size_t i = 0; i < hello.size; i++) {
                loop_send(base, world.guest, hello.bytes + i, 1);
                loop_turn(base);
        }
        assert_ended_for("server name is other.test");
}

static void slow_request_cannot_pass_for_another_protocol_on_a_web_port(void **state) {
        open_connection(80, false, false);
        loop_send(base, world.guest, "G", 1);
        uint64_t later = now_monotonic_ms() + 600;
        RUN_UNTIL(base, now_monotonic_ms() > later);
        assert_int_equal(recv(world.origin, &(char){ 0 }, 1, 0), -1);
}

static void inspected_host_takes_only_tls_and_http(void **state) {
        set_policy(NARROWED);
        open_connection(7, false, false);
        loop_send(base, world.guest, "SSH-2.0-x\r\n", 11);
        assert_ended_for("neither TLS nor HTTP");
}

static void new_policy_cuts_what_no_longer_passes(void **state) {
        static const struct {
                const char *policy, *reason;
                bool cuts_once;
        } cases[] = {
                { "{}", "no rule" },
                { "{\"rules\": [{\"host\": \"good.test\", \"port\": 7}]}", "private" },
                { NARROWED, "inspected" },
                { "{\"rules\": [" RULE "], \"secrets\": [{\"hosts\": [" RULE "]}]}", "inspected" },
                { "{\"rules\": [" RULE "], \"offline\": true}", "offline", true },
                { "{\"rules\": [" RULE "], \"deny\": [{\"host\": \"*.test\"}]}", "administrator", true },
        };
        for (size_t i = 0; i < 2 * N_ELEMENTS(cases); i++) {
                bool once = i % 2;
                set_policy("{\"rules\": [" RULE "]}");
                open_connection(7, true, once);
                assert_passes(world.origin, world.guest, "220 ready\r\n");
                set_policy("{\"rules\": [{\"host\": \"other.test\"}, " RULE "]}");
                assert_passes(world.guest, world.origin, "unharmed");

                set_policy(cases[i / 2].policy);
                if (once && !cases[i / 2].cuts_once)
                        assert_passes(world.guest, world.origin, "unharmed");
                else
                        assert_ended_for(cases[i / 2].reason);
        }
}

static void calls_are_bounded_withdrawn_at_a_hang_up_and_refused_without_sbxd(void **state) {
        int guests[LIMIT_CONNECTS_IN_FLIGHT + 2];
        for (size_t i = 0; i < N_ELEMENTS(guests); i++)
                guests[i] = dial(80);
        loop_settle(base);
        assert_int_equal(world.n_asked, LIMIT_CONNECTS_IN_FLIGHT);

        loop_send(base, guests[0], "GET / HTTP/1.1\r\n", 16);
        fd_close(&guests[0]);
        RUN_UNTIL(base, world.n_withdrawn == 1 && world.n_asked == LIMIT_CONNECTS_IN_FLIGHT + 1);

        stop_sbxd();
        for (size_t i = 1; i < N_ELEMENTS(guests); i++) {
                assert_true(has_ended(guests[i]));
                close(guests[i]);
        }
        start_sbxd();
        RUN_UNTIL(base, json_array_size(world.events) == 1);
        assert_int_equal(json_get_uint(json_array_get(world.events, 0), "count"), N_ELEMENTS(guests) - 1);
}

static void on_wake(void *userdata) {
        world.woken = true;
}

static void unrecorded_events_hold_up_connections_and_none_goes_uncounted(void **state) {
        world.log_is_full = true;
        for (int i = 0; i < 3 * LIMIT_UNRECORDED_EVENTS; i++) {
                scoped_free char *target = xasprintf("\xff%d", i);
                report_add(&world.gate, &(Report){ "network", "resolve", target });
        }
        ReportWaiter waiter = { 0 };
        assert_false(report_has_room(&world.gate, &waiter, on_wake, NULL));
        world.guest = dial(7);
        loop_settle(base);
        assert_false(world.woken || world.n_asked > 0);

        world.log_is_full = false;
        RUN_UNTIL(base,
                  world.woken && world.n_asked == 1 && json_array_size(world.events) > 2 * LIMIT_UNRECORDED_EVENTS);
        const json_t *last = json_array_get(world.events, 2 * LIMIT_UNRECORDED_EVENTS);
        assert_string_equal(json_get_string(last, "action"), "overflow");
        assert_int_equal(json_get_uint(last, "count"), LIMIT_UNRECORDED_EVENTS);
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        const struct CMUnitTest tests[] = {
                TEST(either_end_may_speak_first_and_close_its_half_first),
                TEST(last_words_of_a_lost_origin_are_delivered_before_the_reset),
                TEST(hello_for_another_server_never_reaches_the_origin),
                TEST(slow_request_cannot_pass_for_another_protocol_on_a_web_port),
                TEST(inspected_host_takes_only_tls_and_http),
                TEST(new_policy_cuts_what_no_longer_passes),
                TEST(calls_are_bounded_withdrawn_at_a_hang_up_and_refused_without_sbxd),
                TEST(unrecorded_events_hold_up_connections_and_none_goes_uncounted),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
