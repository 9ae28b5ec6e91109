/* Exchanges and the cache of values, against a stand-in for sbxd that answers when the test says so. */
#include "daemon/gate/credentials/credentials.h"
#include "daemon/gate/credentials/exchange.h"
#include "daemon/gate/net/policy.h"
#include "daemon/gate/net/report.h"
#include "proto/limits.h"
#include "tests/unit/heads.h"
#include "tests/unit/loop.h"

#define BEARER "GET /a?q=1\nAuthorization: Bearer fake"

typedef struct Asker {
        Exchange *exchange;
        Head head;
        bool woken;
} Asker;

static struct World {
        Gate gate;
        Policy policy;
        ExchangeSite site;
        RpcPeer *sbxd;
        RpcCall *calls[8];
        size_t n_calls, n_answered, n_stale;
        Asker askers[2];
        bool no_room;
        char *report; /* the last one */
} world;

bool report_has_room(Gate *gate, ReportWaiter *waiter, void (*wake)(void *userdata), void *userdata) {
        return !world.no_room;
}

void report_waiter_cancel(ReportWaiter *waiter) {
}

void report_add(Gate *gate, const Report *report) {
        free(world.report);
        world.report = xasprintf("%s %s %s %s %s", report->gate, report->action, report->allowed ? "allow" : "deny",
                                 report->target, report->detail);
}

static int on_get(RpcCall *call, const void *params, json_t **result, Error *error) {
        assert_true(world.n_calls < N_ELEMENTS(world.calls));
        world.calls[world.n_calls++] = call;
        return RPC_LATER;
}

static void on_notified(RpcPeer *peer, const char *method, json_t *params) {
        world.n_stale += streq(method, "secret.stale");
}

static void on_closed(RpcPeer *peer, const Error *why) {
        fail_msg("%s", why->message);
}

static int setup(void **state) {
        static const RpcField fields[] = { { "name", RPC_STRING, RPC_REQUIRED }, { 0 } };
        static const RpcMethod methods[] = { { "secret.get", on_get, fields, sizeof(char *) }, { 0 } };
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .notified = on_notified, .closed = on_closed };

        int fds[2];
        socket_pair(fds);
        world = (struct World){ .gate = { .base = event_base_new(), .daemon_ready = true, .policy = &world.policy },
                                .site = { &world.gate, "a.test", 443, true } };
        world.gate.daemon = rpc_peer_new(world.gate.base, fds[0], &spec, NULL);
        world.sbxd = rpc_peer_new(world.gate.base, fds[1], &spec, NULL);
        world.policy.secrets = json_pack("[{ss ss s[{ss}]} {ss ss ss s[{ss}]}]", "name", "TOKEN", "placeholder", "fake",
                                         "hosts", "host", "a.test", "name", "AWS", "kind", "aws", "placeholder",
                                         "AKIAFAKE", "hosts", "host", "a.test");
        return 0;
}

static int teardown(void **state) {
        for (size_t i = 0; i < N_ELEMENTS(world.askers); i++) {
                exchange_free(world.askers[i].exchange);
                head_clear(&world.askers[i].head);
        }
        credentials_free(&world.gate);
        while (world.n_answered < world.n_calls)
                rpc_call_reply(world.calls[world.n_answered++], NULL);
        rpc_peer_free(world.gate.daemon);
        rpc_peer_free(world.sbxd);
        event_base_free(world.gate.base);
        json_decref(world.policy.secrets);
        free(world.report);
        return 0;
}

static Asker *const first = &world.askers[0], *const second = &world.askers[1];

static void on_wake(void *userdata) {
        ((Asker *)userdata)->woken = true;
}

static ExchangeVerdict ask(Asker *asker, const char *request) {
        exchange_free(asker->exchange);
        asker->exchange = exchange_new(&world.site, on_wake, asker);
        asker->woken = false;
        return exchange_request(asker->exchange, head_from_text(&asker->head, request), NULL);
}

static ExchangeVerdict ask_again(Asker *asker) {
        RUN_UNTIL(world.gate.base, asker->woken);
        asker->woken = false;
        return exchange_request(asker->exchange, &asker->head, NULL);
}

static RpcCall *next_call(void) {
        RUN_UNTIL(world.gate.base, world.n_calls > world.n_answered);
        return world.calls[world.n_answered++];
}

static void answer(const char *value, int ttl_ms) {
        rpc_call_reply(next_call(), json_pack("{ss si}", "value", value, "ttl_ms", ttl_ms));
}

static void assert_sends(Asker *asker, ExchangeVerdict verdict, const char *value) {
        assert_int_equal(verdict.action, EXCHANGE_FORWARD);
        assert_string_equal(head_get(&asker->head, "authorization") + strlen("Bearer "), value);
}

static ExchangeVerdict respond(Asker *asker, const char *response) {
        return exchange_response(asker->exchange, head_from_text(&asker->head, response));
}

static void fetch(const char *value, int ttl_ms) {
        assert_int_equal(ask(first, BEARER).action, EXCHANGE_WAIT);
        answer(value, ttl_ms);
        assert_sends(first, ask_again(first), value);
}

static void one_fetch_serves_all_who_wait_and_those_who_follow(void **state) {
        assert_int_equal(ask(second, BEARER).action, EXCHANGE_WAIT);
        fetch("real-one", 0);
        assert_sends(second, ask_again(second), "real-one");
        assert_sends(first, ask(first, BEARER), "real-one");
        loop_settle(world.gate.base);
        assert_int_equal(world.n_calls, 1);
        assert_string_equal(world.report, "credential use allow a.test:443 TOKEN: GET /a");
}

static void an_expired_value_serves_only_those_who_waited_for_it(void **state) {
        ask(second, BEARER);
        fetch("real-one", 1);
        RUN_UNTIL(world.gate.base, now_monotonic_ms() > credentials_last_value(&world.gate, "TOKEN")->expires_ms);
        assert_sends(second, ask_again(second), "real-one");
        fetch("real-two", 1);
}

static void a_new_policy_drops_values_even_on_their_way(void **state) {
        ask(second, BEARER);
        fetch("real-one", 0);
        credentials_forget(&world.gate);
        assert_int_equal(ask_again(second).action, EXCHANGE_WAIT);
        credentials_forget(&world.gate);
        assert_int_equal(ask_again(second).action, EXCHANGE_WAIT);
        answer("real-two", 0);
        answer("real-three", 0);
        assert_sends(second, ask_again(second), "real-three");

        respond(first, "200\nEcho: real-one");
        assert_string_equal(head_get(&first->head, "echo"), "********");
}

static void sbxd_hears_of_a_rejection_only_if_it_still_has_that_value(void **state) {
        fetch("real-one", 600000);
        respond(first, "401");
        fetch("real-two", 600000);
        assert_int_equal(world.n_stale, 0);

        respond(first, "401");
        assert_int_equal(ask(first, BEARER).action, EXCHANGE_WAIT);
        answer("real-two", 600000);
        answer("real-three", 600000);
        assert_sends(first, ask_again(first), "real-three");
        assert_int_equal(world.n_stale, 1);

        ask(second, "GET /");
        respond(second, "401");
        assert_sends(first, ask(first, BEARER), "real-three");
}

static void without_a_value_the_request_is_refused_with_the_reason(void **state) {
        Error error;
        error_format(&error, EAGAIN, "Wait.", "no value");
        ask(first, BEARER);
        rpc_call_fail(next_call(), &error);
        ExchangeVerdict verdict = ask_again(first);
        assert_int_equal(verdict.status, 503);
        assert_string_equal(verdict.words, "no value. Wait.");
        assert_string_equal(world.report, "credential use deny a.test:443 GET /a: no value");

        world.gate.daemon_ready = false;
        assert_int_equal(ask(first, BEARER).status, 503);
}

static void a_value_is_not_used_while_its_use_cannot_be_reported(void **state) {
        fetch("real-one", 0);
        world.no_room = true;
        assert_int_equal(ask(first, BEARER).action, EXCHANGE_WAIT);
        assert_string_equal(head_get(&first->head, "authorization"), "Bearer fake");
}

static void a_value_needs_tls_and_one_of_its_hosts(void **state) {
        fetch("real-one", 0);
        world.site.tls = false;
        assert_int_equal(ask(first, BEARER).status, 403);
        world.site = (ExchangeSite){ &world.gate, "b.test", 443, true };
        assert_sends(first, ask(first, BEARER), "fake");
}

static void a_later_response_cannot_show_what_an_earlier_request_sent(void **state) {
        fetch("real-one", 0);
        assert_int_equal(ask(second, "GET /history").action, EXCHANGE_FORWARD);
        respond(second, "200\nSeen: real-one");
        assert_string_equal(head_get(&second->head, "seen"), "********");
}

#define AWS_POST \
        "POST /\nAuthorization: AWS4-HMAC-SHA256 Credential=AKIAFAKE/20300101/r/sts/aws4_request, SignedHeaders=host, "

static void a_body_is_held_for_its_hash_only_within_the_limit(void **state) {
        for (int extra = 0; extra < 2; extra++) {
                scoped_free char *request = xasprintf(AWS_POST "\nContent-Length: %d", LIMIT_SIGNED_BODY_BYTES + extra);
                assert_int_equal(ask(first, request).action, extra ? EXCHANGE_REFUSE : EXCHANGE_NEED_BODY);
        }
        assert_int_equal(
                ask(first, AWS_POST "\nContent-Length: 9999999999\nx-amz-content-sha256: UNSIGNED-PAYLOAD").action,
                EXCHANGE_WAIT);
        rpc_call_reply(next_call(), json_pack("{ss ss ss}", "value", "real-key", "access_key_id", "AKIAREAL",
                                              "session_token", "real-session"));
        assert_int_equal(ask_again(first).action, EXCHANGE_FORWARD);
        assert_non_null(strstr(head_get(&first->head, "authorization"), "AKIAREAL"));
        respond(first, "403\nEcho: real-session");
        assert_string_equal(head_get(&first->head, "echo"), "************");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(one_fetch_serves_all_who_wait_and_those_who_follow),
                TEST(an_expired_value_serves_only_those_who_waited_for_it),
                TEST(a_new_policy_drops_values_even_on_their_way),
                TEST(sbxd_hears_of_a_rejection_only_if_it_still_has_that_value),
                TEST(without_a_value_the_request_is_refused_with_the_reason),
                TEST(a_value_is_not_used_while_its_use_cannot_be_reported),
                TEST(a_value_needs_tls_and_one_of_its_hosts),
                TEST(a_later_response_cannot_show_what_an_earlier_request_sent),
                TEST(a_body_is_held_for_its_hash_only_within_the_limit),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
