/* A guard's end of the link, with the test as an sbxd that comes and goes. */
#include <unistd.h>

#include "daemon/guard/link/link.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "tests/unit/loop.h"

typedef struct Rig {
        struct event_base *base;
        char folder[32], *socket;
        Link *link;
        RpcPeer *daemon;
        RpcCall *question;
        uint64_t events, rows; /* acknowledged */
        unsigned answers, woken;
        int failure; /* of the last answer */
} Rig;

static void on_withdrawn(RpcCall *call, void *userdata) {
        rpc_call_reply(ptr_move(&((Rig *)userdata)->question), NULL);
}

static int take_question(RpcCall *call, const void *params, json_t **result, Error *error) {
        Rig *rig = rpc_call_userdata(call);
        rig->question = call;
        rpc_call_on_cancel(call, on_withdrawn, rig);
        return RPC_LATER;
}

static int take_report(RpcCall *call, const void *params, json_t **result, Error *error) {
        Rig *rig = rpc_call_userdata(call);
        const json_t *events = *(json_t *const *)params;
        for (size_t i = 0; i < json_array_size(events); i++, rig->rows++)
                rig->events += json_get_uint(json_array_get(events, i), "count");
        return 0;
}

static const RpcField report_fields[] = { { "events", RPC_JSON }, { 0 } };
static const RpcMethod methods[] = {
        { "ask", take_question },
        { "audit.report", take_report, report_fields, sizeof(json_t *) },
        { 0 },
};

static void ignore(json_t *result, const Error *error, void *userdata) {
}

static void daemon_start(Rig *rig) {
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables };
        rig->daemon = rpc_peer_new(rig->base, unix_connect(rig->socket, NULL), &spec, rig);
        rpc_call(rig->daemon, "guard.hello", json_pack("{si}", "version", 99), -1, 0, ignore, NULL);
        loop_settle(rig->base);
}

static void daemon_stop(Rig *rig) {
        rpc_peer_free(ptr_move(&rig->daemon));
        loop_settle(rig->base);
}

static int setup(void **state) {
        static const RpcMethod *const none[] = { NULL };
        Rig *rig = *state = xnew(Rig);
        *rig = (Rig){ .base = event_base_new(), .folder = "/tmp/guard-link-XXXXXX" };
        rig->socket = xasprintf("%s/socket", (char *)must(mkdtemp(rig->folder)));
        rig->link = link_new(rig->base, unix_listen(rig->socket, 0600, NULL), none, rig);
        return 0;
}

static int teardown(void **state) {
        scoped_free Rig *rig = *state;
        rpc_peer_free(rig->daemon);
        link_free(rig->link);
        event_base_free(rig->base);
        unlink(rig->socket);
        free(rig->socket);
        return rmdir(rig->folder);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Rig *rig = userdata;
        rig->answers++;
        rig->failure = error ? error->code : 0;
}

static void a_patient_call_outlasts_sbxd_and_can_be_withdrawn(void **state) {
        Rig *rig = *state;
        link_call(rig->link, "ask", NULL, LINK_PATIENT, on_answer, rig);
        daemon_start(rig);
        assert_non_null(rig->question);
        daemon_stop(rig);
        assert_int_equal(rig->answers, 0);
        daemon_start(rig);
        rpc_call_reply(ptr_move(&rig->question), NULL);
        RUN_UNTIL(rig->base, rig->answers == 1);
        assert_int_equal(rig->failure, 0);

        LinkCall *call = link_call(rig->link, "ask", NULL, LINK_PATIENT, on_answer, rig);
        RUN_UNTIL(rig->base, rig->question);
        link_call_cancel(call);
        RUN_UNTIL(rig->base, !rig->question);
        assert_int_equal(rig->answers, 1);
}

static void a_prompt_call_fails_without_sbxd_or_with_its_end(void **state) {
        Rig *rig = *state;
        link_call(rig->link, "ask", NULL, LINK_PROMPT, on_answer, rig);
        assert_int_equal(rig->answers, 0);
        RUN_UNTIL(rig->base, rig->answers == 1);
        assert_int_equal(rig->failure, ENOTCONN);

        daemon_start(rig);
        link_call(rig->link, "ask", NULL, LINK_PROMPT, on_answer, rig);
        RUN_UNTIL(rig->base, rig->question);
        daemon_stop(rig);
        assert_int_equal(rig->answers, 2);
        assert_int_equal(rig->failure, ENOTCONN);
}

static void one_call_too_many_is_refused(void **state) {
        Rig *rig = *state;
        for (int i = 0; i <= LIMIT_GUARD_CALLS; i++)
                link_call(rig->link, "ask", NULL, LINK_PATIENT, on_answer, rig);
        loop_settle(rig->base);
        assert_int_equal(rig->answers, 1);
        assert_int_equal(rig->failure, EDQUOT);
}

static void on_room(void *userdata) {
        ((Rig *)userdata)->woken++;
}

static void reports_wait_for_sbxd_within_a_budget_and_none_is_lost(void **state) {
        Rig *rig = *state;
        LinkWaiter waiter = { 0 };
        const uint64_t paths = 3 * (uint64_t)LIMIT_UNRECORDED_EVENTS;
        for (uint64_t i = 0; i < paths; i++) {
                assert_int_equal(link_has_room(rig->link, &waiter, on_room, rig), i < LIMIT_UNRECORDED_EVENTS);
                scoped_free char *path = xasprintf("not\xffUTF-8/%u", (unsigned)i);
                link_report(rig->link, &(LinkReport){ "hidden", path });
                link_report(rig->link, &(LinkReport){ "hidden", path, .count = 2 });
        }
        daemon_start(rig);
        RUN_UNTIL(rig->base, rig->events == 3 * paths);
        assert_int_equal(rig->rows, 2 * LIMIT_UNRECORDED_EVENTS + 1);
        assert_int_equal(rig->woken, 1);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(a_patient_call_outlasts_sbxd_and_can_be_withdrawn, setup, teardown),
                cmocka_unit_test_setup_teardown(a_prompt_call_fails_without_sbxd_or_with_its_end, setup, teardown),
                cmocka_unit_test_setup_teardown(one_call_too_many_is_refused, setup, teardown),
                cmocka_unit_test_setup_teardown(reports_wait_for_sbxd_within_a_budget_and_none_is_lost, setup,
                                                teardown),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
