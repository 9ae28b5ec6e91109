/* The gate's HTTP/1 proxy, byte for byte. */
#include <signal.h>

#include "tests/unit/proxy-rig.h"

#define HOST "Host: origin.test\r\n"
#define GET(path) "GET " path " HTTP/1.1\r\n" HOST "\r\n"
#define POST(path, fields) "POST " path " HTTP/1.1\r\n" HOST fields "\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define UPGRADE(protocol) "Connection: Upgrade\r\nUpgrade: " protocol "\r\n\r\n"

static void start(void) {
        rig_start(NULL, "origin.test");
}

static void pass_up(const char *text) {
        say(rig.guest, text);
        assert_string_equal(heard(rig.origin), text);
}

static void pass_down(const char *text) {
        say(rig.origin, text);
        assert_string_equal(heard(rig.guest), text);
}

static void assert_ended_quietly(void) {
        assert_true(has_ended(rig.guest));
        fd_close(&rig.guest);
        RUN_UNTIL(rig.base, !rig.proxy);
        assert_null(rig.fault);
}

static void every_framing_keeps_the_connection_in_step(void **state) {
        static const char *const turns[][2] = {
                { GET("/a?b=c"), OK },
                { POST("/", "Content-Length: 3\r\nEmpty: \r\n") "abc", "HTTP/1.1 204 \r\n\r\n" },
                { POST("/", CHUNKED) "3\r\nabc\r\n0\r\nSum: 1\r\n\r\n",
                  "HTTP/1.1 200 OK\r\n" CHUNKED "\r\n2\r\nok\r\n0\r\nSum: 2\r\n\r\n" },
                { "HEAD / HTTP/1.1\r\n" HOST "\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n" },
                { "HEAD / HTTP/1.1\r\n" HOST "\r\n", "HTTP/1.1 200 OK\r\n" CHUNKED "\r\n" },
                { GET("/"), "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n" },
                { GET("/"), "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n" OK },
                { "OPTIONS * HTTP/1.1\r\nHost: ORIGIN.test.:80\r\n\r\n", OK },
        };
        start();
        for (size_t i = 0; i < N_ELEMENTS(turns); i++) {
                pass_up(turns[i][0]);
                pass_down(turns[i][1]);
        }
        fd_close(&rig.origin);
        assert_ended_quietly();
}

static void a_request_may_arrive_a_byte_at_a_time(void **state) {
        start();
        for (const char *c = POST("/", "A: b  \r\n" CHUNKED) "1;x=y\r\nz\r\n0\r\n\r\n"; *c; c++)
                say(rig.guest, (char[]){ *c, '\0' });
        assert_string_equal(heard(rig.origin), POST("/", "A: b\r\n" CHUNKED) "1\r\nz\r\n0\r\n\r\n");
}

static void pipelined_requests_go_one_at_a_time(void **state) {
        start();
        say(rig.guest, GET("/1") GET("/refuse") GET("/2"));
        assert_string_equal(heard(rig.origin), GET("/1"));
        say(rig.origin, OK);
        const char *answers = heard(rig.guest);
        assert_true(starts_with(answers, OK "HTTP/1.1 403 "));
        assert_true(ends_with(answers, "sbx: not this path\n"));
        assert_string_equal(heard(rig.origin), GET("/2"));
}

static void an_absolute_target_is_sent_as_a_path(void **state) {
        start();
        say(rig.guest, GET("http://origin.test?q"));
        assert_string_equal(heard(rig.origin), GET("/?q"));
}

static void bad_requests_end_the_connection_unsent(void **state) {
        static const char *const cases[][3] = {
                { "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n", "421", "other.test" },
                { "GET / HTTP/1.1\r\nHost: origin.test:81\r\n\r\n", "421", "origin.test:81" },
                { GET("http://other.test/"), "421", "other.test" },
                { GET("http://origin.test@other.test/"), "421", "other.test" },
                { "GET http://origin.test/ HTTP/1.1\r\nHost: other.test\r\n\r\n", "421", "other.test" },
                { GET("ftp://other.test/"), "400", "target" },
                { GET("/a#/../b"), "400", "target" },
                { "GET / HTTP/1.1\r\n\r\n", "400", "one Host" },
                { POST("/", HOST), "400", "one Host" },
                { "CONNECT origin.test:80 HTTP/1.1\r\n" HOST "\r\n", "405", "CONNECT" },
                { POST("/", "Content-Length: 1\r\n" CHUNKED), "400", "bad HTTP request" },
                { POST("/", CHUNKED "Content-Length: 1\r\n"), "400", "bad HTTP request" },
                { POST("/", "Content-Length: 1\r\nContent-Length: 1\r\n"), "400", "bad HTTP request" },
                { POST("/", "Content-Length: +1\r\n"), "400", "bad HTTP request" },
                { POST("/", "Content-Length : 1\r\n"), "400", "bad HTTP request" },
                { POST("/", "Transfer-Encoding: gzip, chunked\r\n"), "400", "ambiguous" },
                { POST("/", "Content-Length: 1\r\nConnection: content-length\r\n"), "400", "ambiguous" },
                { "POST / HTTP/1.0\r\n" CHUNKED "\r\n", "400", "ambiguous" },
                { POST("/", "A: b\rc\r\n"), "400", "bad HTTP request" },
                { POST("/", CHUNKED) "1\r\nabc\r\n", "400", "bad HTTP request" },
                { POST("/", CHUNKED) "0\r\nAuthorization: x\r\n\r\n", "400", "trailers" },
                { "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "400", "bad HTTP request" },
                { "GET /\r\n\r\n", "400", "bad HTTP request" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                start();
                pass_up(GET("/first"));
                pass_down(OK);
                say(rig.guest, cases[i][0]);
                assert_holds(heard(rig.guest), cases[i][1]);
                assert_string_equal(heard(rig.origin), "");
                assert_fault(cases[i][2]);
        }
}

static void say_head_of(size_t n_fields, int value_size) {
        start();
        say(rig.guest, "GET / HTTP/1.0\r\n");
        scoped_free char *field = xasprintf("a: %0*d\r\n", value_size, 0);
        for (size_t i = 0; i < n_fields; i++)
                say(rig.guest, field);
        say(rig.guest, "\r\n");
}

static void a_head_is_limited_in_size_and_fields(void **state) {
        say_head_of(1, LIMIT_HTTP_HEAD_BYTES - 2);
        assert_holds(heard(rig.origin), "GET / HTTP/1.0\r\nHost: origin.test:80\r\n");
        say_head_of(1, LIMIT_HTTP_HEAD_BYTES - 1);
        assert_holds(heard(rig.guest), "431");
        assert_fault("too long");

        say_head_of(LIMIT_HTTP_FIELDS, 1);
        assert_holds(heard(rig.origin), "GET");
        say_head_of(LIMIT_HTTP_FIELDS + 1, 1);
        assert_fault("too many headers");
}

static void bad_responses_become_an_error(void **state) {
        static const char *const responses[] = {
                "SSH-2.0\r\n",
                "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n" CHUNKED "\r\n",
                "HTTP/1.1 101 Go\r\n" UPGRADE("websocket"),
        };
        for (size_t i = 0; i < N_ELEMENTS(responses); i++) {
                start();
                pass_up(GET("/"));
                say(rig.origin, responses[i]);
                assert_holds(heard(rig.guest), "HTTP/1.1 502");
                assert_fault("");
        }
}

static void a_response_that_nobody_asked_for_is_dropped(void **state) {
        start();
        say(rig.guest, GET("/1") GET("/2"));
        assert_string_equal(heard(rig.origin), GET("/1"));
        say(rig.origin, OK OK);
        assert_string_equal(heard(rig.guest), OK);
        assert_string_equal(heard(rig.origin), "");
        assert_ended_quietly();
}

static void the_exchange_sees_heads_and_trailers_and_may_refuse(void **state) {
        start();
        pass_up(GET("/"));
        say(rig.origin, "HTTP/1.1 200 OK\r\necho: a\r\n" CHUNKED "\r\n0\r\necho: b\r\n\r\n");
        assert_string_equal(heard(rig.guest),
                            "HTTP/1.1 200 OK\r\necho: masked\r\n" CHUNKED "\r\n0\r\necho: masked\r\n\r\n");
        pass_up(GET("/unreadable"));
        say(rig.origin, OK);
        assert_true(ends_with(heard(rig.guest), "sbx: not this response\n"));
        assert_ended_quietly();
}

static void continue_comes_from_the_origin_unless_the_body_is_collected(void **state) {
        start();
        pass_up(POST("/", "Content-Length: 3\r\nExpect: 100-continue\r\n"));
        assert_string_equal(heard(rig.guest), "");
        pass_down("HTTP/1.1 100 Continue\r\n\r\n");
        pass_up("abc");
        pass_down(OK);

        say(rig.guest, POST("/collect", "Content-Length: 3\r\nExpect: 100-continue\r\n"));
        assert_string_equal(heard(rig.guest), "HTTP/1.1 100 Continue\r\n\r\n");
        say(rig.guest, "ab");
        assert_string_equal(heard(rig.origin), "");
        say(rig.guest, "c");
        assert_true(ends_with(heard(rig.origin), "seen: 3\r\n\r\nabc"));
        say(rig.origin, "HTTP/1.1 100 Continue\r\n\r\n" OK);
        assert_string_equal(heard(rig.guest), OK);
}

static void a_waiting_request_goes_on_when_woken(void **state) {
        start();
        say(rig.guest, POST("/wait", "Content-Length: 3\r\n") "ab");
        say(rig.guest, "c");
        shutdown(rig.guest, SHUT_WR);
        assert_string_equal(heard(rig.origin), "");
        release_waiting_exchange();
        assert_string_equal(heard(rig.origin), POST("/wait", "Content-Length: 3\r\n") "abc");
        assert_true(has_ended(rig.origin));
        pass_down(OK);
        assert_ended_quietly();
}

static void a_body_may_end_with_the_connection(void **state) {
        start();
        pass_up(GET("/"));
        pass_down("HTTP/1.0 200 OK\r\n\r\none");
        pass_down("two");
        fd_close(&rig.origin);
        assert_ended_quietly();
}

static void a_response_may_come_before_the_body_is_sent(void **state) {
        start();
        pass_up(POST("/", "Content-Length: 4\r\n") "ab");
        pass_down(OK);
        pass_up("cd");
        pass_up(GET("/"));
}

static void nothing_follows_a_get_with_a_body(void **state) {
        start();
        say(rig.guest, "GET / HTTP/1.1\r\n" HOST "Content-Length: 1\r\n\r\nx");
        assert_true(ends_with(heard(rig.origin), "Connection: close\r\n\r\nx"));
        pass_down(OK);
        assert_ended_quietly();
}

static void a_websocket_carries_anything_and_closes_by_halves(void **state) {
        start();
        say(rig.guest, "GET / HTTP/1.1\r\n" HOST UPGRADE("websocket") "early");
        assert_string_equal(heard(rig.origin), "GET / HTTP/1.1\r\n" HOST UPGRADE("websocket"));
        pass_down("HTTP/1.1 101 Go\r\n" UPGRADE("WebSocket") "\x81\x01z");
        assert_string_equal(heard(rig.origin), "early");
        shutdown(rig.origin, SHUT_WR);
        assert_true(has_ended(rig.guest));
        pass_up("late");
        assert_ended_quietly();
}

static void a_declined_upgrade_opens_no_tunnel(void **state) {
        start();
        pass_up("GET / HTTP/1.1\r\n" HOST UPGRADE("websocket"));
        pass_down(OK);
        say(rig.guest, "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n");
        assert_string_equal(heard(rig.origin), "");
        assert_fault("other.test");
}

static void an_upgrade_to_http2_is_not_offered(void **state) {
        start();
        say(rig.guest, "GET / HTTP/1.1\r\n" HOST "HTTP2-Settings: AA\r\n" UPGRADE("h2c"));
        assert_string_equal(heard(rig.origin), "GET / HTTP/1.1\r\n" HOST "Connection: keep-alive\r\n\r\n");
        say(rig.origin, "HTTP/1.1 101 Go\r\n" UPGRADE("h2c"));
        assert_fault("not asked for");
}

/* How much `fd` can send before it has to wait for good. */
static size_t fill(int fd, size_t max) {
        static const char block[16 * KIB];
        size_t total = 0;
        for (ssize_t sent; total < max && (sent = send(fd, block, sizeof(block), MSG_NOSIGNAL)) > 0; rig_settle())
                total += (size_t)sent;
        return total;
}

static void a_side_that_does_not_read_stops_the_other(void **state) {
        start();
        pass_up(POST("/", "Content-Length: 999999999\r\n"));
        pass_down("HTTP/1.1 200 OK\r\n\r\n");
        assert_in_range(fill(rig.guest, 64 * MIB), 1, 2 * MIB);
        size_t sent = fill(rig.origin, 64 * MIB);
        assert_in_range(sent, 1, 2 * MIB);

        char block[16 * KIB];
        for (ssize_t size; (size = recv(rig.guest, block, sizeof(block), 0)) > 0; rig_settle())
                sent -= (size_t)size;
        assert_int_equal(sent, 0);
}

static void a_body_too_long_to_collect_is_refused(void **state) {
        start();
        say(rig.guest, POST("/collect", "Content-Length: 999999999\r\n"));
        fill(rig.guest, COLLECTED_MAX_BYTES + 1);
        assert_holds(heard(rig.guest), "HTTP/1.1 413");
        assert_string_equal(heard(rig.origin), "");
}

static void collected_bodies_share_one_limit(void **state) {
        static const char head[] = POST("/collect", "Content-Length: 999999999\r\n");
        struct {
                Proxy *proxy;
                int guest[2], origin[2];
        } others[LIMIT_HTTP_HELD_BYTES / COLLECTED_MAX_BYTES];
        start();
        for (size_t i = 0; i < N_ELEMENTS(others); i++) {
                socket_pair(others[i].guest);
                socket_pair(others[i].origin);
                others[i].proxy = proxy_start(&(ProxyOptions){ .base = rig.base,
                                                               .host = "origin.test",
                                                               .port = 80,
                                                               .guest_fd = others[i].guest[1],
                                                               .origin_fd = others[i].origin[1],
                                                               .sniffed = head,
                                                               .sniffed_size = strlen(head) });
                assert_int_equal(fill(others[i].guest[0], COLLECTED_MAX_BYTES), COLLECTED_MAX_BYTES);
        }

        pass_up(POST("/", "Content-Length: 3\r\n") "abc");
        pass_down(OK);
        say(rig.guest, head);
        fill(rig.guest, MIB);
        assert_holds(heard(rig.guest), "HTTP/1.1 503");
        assert_fault("too many request bodies");

        for (size_t i = 0; i < N_ELEMENTS(others); i++) {
                proxy_free(others[i].proxy);
                close(others[i].guest[0]);
                close(others[i].origin[0]);
        }
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
        const struct CMUnitTest tests[] = {
                RIG_TEST(every_framing_keeps_the_connection_in_step),
                RIG_TEST(a_request_may_arrive_a_byte_at_a_time),
                RIG_TEST(pipelined_requests_go_one_at_a_time),
                RIG_TEST(an_absolute_target_is_sent_as_a_path),
                RIG_TEST(bad_requests_end_the_connection_unsent),
                RIG_TEST(a_head_is_limited_in_size_and_fields),
                RIG_TEST(bad_responses_become_an_error),
                RIG_TEST(a_response_that_nobody_asked_for_is_dropped),
                RIG_TEST(the_exchange_sees_heads_and_trailers_and_may_refuse),
                RIG_TEST(continue_comes_from_the_origin_unless_the_body_is_collected),
                RIG_TEST(a_waiting_request_goes_on_when_woken),
                RIG_TEST(a_body_may_end_with_the_connection),
                RIG_TEST(a_response_may_come_before_the_body_is_sent),
                RIG_TEST(nothing_follows_a_get_with_a_body),
                RIG_TEST(a_websocket_carries_anything_and_closes_by_halves),
                RIG_TEST(a_declined_upgrade_opens_no_tunnel),
                RIG_TEST(an_upgrade_to_http2_is_not_offered),
                RIG_TEST(a_side_that_does_not_read_stops_the_other),
                RIG_TEST(a_body_too_long_to_collect_is_refused),
                RIG_TEST(collected_bodies_share_one_limit),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
