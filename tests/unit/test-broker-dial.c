/* Dials that wait on the broker's loop. They go to listeners of this test, on loopback. */
#include <unistd.h>

#include "daemon/broker/dial-call.h"
#include "daemon/broker/job.h"
#include "daemon/broker/resolve.h"
#include "proto/rule.h"
#include "tests/unit/loop.h"

static struct World {
        struct event_base *base;
        RpcPeer *sbxd, *broker;
        int sockets[4];
        size_t n_sockets;
        uint16_t port;
        json_t *result;
        Error error;
        int fd;
        unsigned answers;
} world;

static int set_up(void **state) {
        static const RpcMethod methods[] = { { "dial", dial_call, dial_fields, sizeof(DialOrder) }, { 0 } };
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .accept_fds = true };
        int fds[2];
        socket_pair(fds);
        world = (struct World){ .base = event_base_new(), .fd = -1 };
        world.sbxd = rpc_peer_new(world.base, fds[0], &spec, NULL);
        world.broker = rpc_peer_new(world.base, fds[1], &spec, NULL);
        dials_open(world.base);
        return 0;
}

static int tear_down(void **state) {
        rpc_peer_free(world.sbxd);
        rpc_peer_free(world.broker);
        event_base_free(world.base);
        json_decref(world.result);
        fd_close(&world.fd);
        while (world.n_sockets > 0)
                close(world.sockets[--world.n_sockets]);
        return 0;
}

typedef enum Manner {
        ANSWERS,
        REFUSES,
        IS_SILENT,
} Manner;

/* All on one port. A listener with a full queue drops each SYN, as a broken route does. */
static void origin_open(const char *text, Manner manner) {
        Address address;
        struct sockaddr_storage place;
        assert_true(address_parse(text, &address));
        socklen_t size = address_to_socket(&address, world.port, &place);
        int fd = world.sockets[world.n_sockets++] = socket(place.ss_family, SOCK_STREAM, 0);
        assert_int_equal(bind(fd, (struct sockaddr *)&place, size), 0);
        assert_int_equal(getsockname(fd, (struct sockaddr *)&place, &size), 0);
        world.port = ntohs(((struct sockaddr_in *)&place)->sin_port);
        if (manner != REFUSES)
                assert_int_equal(listen(fd, manner == IS_SILENT ? 0 : 8), 0);
        if (manner == IS_SILENT) {
                int filler = world.sockets[world.n_sockets++] = socket(place.ss_family, SOCK_STREAM, 0);
                assert_int_equal(connect(filler, (struct sockaddr *)&place, size), 0);
        }
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        json_decref(world.result);
        world.result = json_incref(result);
        world.error = error ? *error : (Error){ 0 };
        fd_close(&world.fd);
        world.fd = rpc_peer_take_answer_fd(world.sbxd);
        world.answers++;
}

static RpcPending *dial_start(const char *host, bool lan) {
        return rpc_call(world.sbxd, "dial",
                        json_pack("{ss si sb s{ss ss ss}}", "host", host, "port", world.port, "lan", lan, "route",
                                  "proxy", "", "no_proxy", "", "trust", ""),
                        -1, 0, on_answer, NULL);
}

static void dial(const char *host, bool lan) {
        unsigned before = world.answers;
        dial_start(host, lan);
        RUN_UNTIL(world.base, world.answers > before);
}

static void a_private_address_is_dialled_only_with_lan(void **state) {
        origin_open("127.0.0.1", ANSWERS);
        dial("127.0.0.1", false);
        assert_true(world.fd < 0 && json_get_bool(world.result, "needs_lan"));
        assert_int_equal(poll(&(struct pollfd){ world.sockets[0], POLLIN }, 1, 0), 0);
        dial("127.0.0.1", true);
        assert_true(world.fd >= 0 && json_get_bool(world.result, "private"));
}

static void a_silent_address_loses_to_the_next(void **state) {
        origin_open("127.0.0.1", IS_SILENT);
        origin_open("::1", ANSWERS);
        dial(HOST_LOOPBACK_NAME, false);
        assert_true(world.fd >= 0);
        assert_string_equal(json_get_string(world.result, "address"), "::1");
}

static void a_dial_fails_once_every_address_has(void **state) {
        origin_open("127.0.0.1", REFUSES);
        origin_open("::1", REFUSES);
        dial(HOST_LOOPBACK_NAME, false);
        assert_true(!world.result && starts_with(world.error.message, "cannot connect to 127.0.0.1:"));
}

static void a_waiting_dial_holds_up_no_other_and_gives_its_place_back(void **state) {
        origin_open("127.0.0.1", IS_SILENT);
        origin_open("127.0.0.2", ANSWERS);
        RpcPending *waiting = dial_start("127.0.0.1", true);
        dial("127.0.0.2", true);
        assert_string_equal(json_get_string(world.result, "address"), "127.0.0.2");

        size_t taken = 0;
        while (work_reserve(NULL) == 0)
                taken++;
        assert_int_equal(taken, LIMIT_BROKER_JOBS - 1);
        dial("127.0.0.2", true);
        assert_int_equal(world.error.code, EDQUOT);
        rpc_pending_cancel(waiting);
        dial("127.0.0.2", true);
        assert_true(world.fd >= 0);
        while (taken-- > 0)
                work_release();
}

static void a_names_addresses_are_used_again_only_for_a_moment(void **state) {
        AddressList resolved, again;
        assert_false(resolve_at_once("localhost", &again));
        assert_int_equal(resolve("localhost", &resolved, NULL), 0);
        assert_true(resolve_at_once("localhost", &again));
        assert_memory_equal(&resolved, &again, sizeof(resolved));
        assert_false(resolve_at_once("other.localhost", &again));
        RUN_UNTIL(world.base, !resolve_at_once("localhost", &again));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_private_address_is_dialled_only_with_lan),
                TEST(a_silent_address_loses_to_the_next),
                TEST(a_dial_fails_once_every_address_has),
                TEST(a_waiting_dial_holds_up_no_other_and_gives_its_place_back),
                TEST(a_names_addresses_are_used_again_only_for_a_moment),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
