/* The broker's pure parts. No address in here is ever dialled. */
#include <setjmp.h>
#include <string.h>

#include "daemon/broker/forward.h"
#include "daemon/broker/oauth.h"

#include <cmocka.h>

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

static Address address_of(const char *text) {
        Address address;
        assert_true(address_parse(text, &address));
        return address;
}

static void expect_class(AddressClass expected, const char *const *texts) {
        const Address own[] = { address_of("203.0.113.7"), address_of("2001:db8::7") };
        for (; *texts; texts++) {
                Address address = address_of(*texts);
                AddressClass class = address_classify(&address, own, N_ELEMENTS(own));
                if (class != expected)
                        fail_msg("%s is of class %d, not %d", *texts, class, expected);
        }
}

static void link_local_multicast_and_metadata_are_never_dialled(void **state) {
        expect_class(ADDRESS_NEVER,
                     LIST("169.254.0.0", "169.254.169.254", "169.254.255.255", "fe80::1", "febf::1", "0.0.0.0",
                          "0.1.2.3", "::", "224.0.0.1", "239.255.255.255", "255.255.255.255", "ff02::1",
                          "100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"));
}

static void private_ranges_end_where_they_should(void **state) {
        expect_class(ADDRESS_PRIVATE, LIST("10.0.0.0", "10.255.255.255", "172.16.0.0", "172.31.255.255", "192.168.0.1",
                                           "100.64.0.0", "100.127.255.255", "fc00::1", "fdff::1", "fec0::1"));
        expect_class(ADDRESS_PUBLIC, LIST("9.255.255.255", "11.0.0.0", "172.15.255.255", "172.32.0.0", "192.169.0.0",
                                          "100.63.255.255", "100.128.0.0", "169.253.255.255", "169.255.0.0",
                                          "126.255.255.255", "128.0.0.0", "fbff::1", "fe7f::1"));
}

static void this_hosts_addresses_are_local(void **state) {
        expect_class(ADDRESS_LOCAL, LIST("127.0.0.1", "127.255.255.254", "::1", "203.0.113.7", "2001:db8::7"));
}

static void ranges_that_mirrors_and_vpns_use_are_ordinary(void **state) {
        expect_class(ADDRESS_PUBLIC,
                     LIST("192.0.2.1", "198.18.0.1", "198.51.100.1", "203.0.113.8", "240.0.0.1", "2001:db8::8"));
}

static void an_ipv4_address_keeps_its_class_inside_an_ipv6_one(void **state) {
        expect_class(ADDRESS_NEVER, LIST("::ffff:169.254.169.254", "::169.254.169.254", "::ffff:0:169.254.169.254",
                                         "64:ff9b::169.254.169.254", "64:ff9b:1::169.254.169.254", "2002:a9fe:a9fe::1",
                                         "2001::5601:5601", "::ffff:0.0.0.0"));
        expect_class(ADDRESS_LOCAL,
                     LIST("::ffff:127.0.0.1", "64:ff9b::127.0.0.1", "2002:7f00:1::", "::ffff:203.0.113.7"));
        expect_class(ADDRESS_PRIVATE,
                     LIST("::ffff:10.0.0.1", "64:ff9b::192.168.0.1", "2002:ac10:1::1", "64:ff9b:1::192.0.2.1"));
        expect_class(ADDRESS_PUBLIC, LIST("::ffff:192.0.2.1", "64:ff9b::192.0.2.1", "2002:c000:201::1"));
}

static void a_denied_address_is_denied_in_every_form(void **state) {
        json_auto_t *deny = json_pack("[{ss si}]", "host", "192.0.2.1", "port", 22);
        Route route = { .deny = deny };
        for (const char *const *text = LIST("192.0.2.1", "::ffff:192.0.2.1", "64:ff9b::192.0.2.1"); *text; text++) {
                Address address = address_of(*text);
                assert_true(route_denies_address(&route, &address, 22));
                assert_false(route_denies_address(&route, &address, 443));
        }
}

static void no_proxy_takes_the_usual_spellings(void **state) {
        const char *list =
                "Corp.Example, .dot.test,*.star.test,port.test:8443,10.1.0.0/16,192.0.2.1,[2001:db8::1]:443,fd00::/8,<local>,3.4/x";
        for (const char *const *host = LIST("corp.example", "a.b.corp.example", "dot.test", "a.dot.test", "a.star.test",
                                            "10.1.255.1", "192.0.2.1", "2001:db8::1", "fd12::1");
             *host; host++)
                assert_true(no_proxy_matches(list, *host, 443));
        for (const char *const *host =
                     LIST("notcorp.example", "corp.example.test", "port.test", "10.2.0.1", "192.0.2.10", "2001:db8::2");
             *host; host++)
                assert_false(no_proxy_matches(list, *host, 443));
        assert_true(no_proxy_matches(list, "port.test", 8443));
        assert_true(no_proxy_matches("*", "a.test", 443));
        assert_false(no_proxy_matches("10.0.0.0/,10.0.0.0/33,.,", "10.0.0.0", 443));
}

static void loopback_never_goes_to_the_proxy(void **state) {
        Route route = { .proxy = "http://proxy.test", .no_proxy = "" };
        for (const char *const *host = LIST("localhost", "app.localhost", "127.0.0.2", "::1", "host.sbx.internal");
             *host; host++)
                assert_false(route_uses_proxy(&route, *host, 80));
        assert_true(route_uses_proxy(&route, "10.0.0.1", 80));
}

static void expect_proxy(const char *text, const char *url, const char *user, const char *password) {
        scoped(proxy_free) Proxy *proxy = NULL;
        assert_int_equal(proxy_parse(text, &proxy, NULL), 0);
        assert_string_equal(proxy->url, url);
        assert_true(streq(proxy->user, user) && streq(proxy->password, password));
}

static void a_proxys_url_is_split_from_its_login(void **state) {
        expect_proxy("proxy.test:3128", "http://proxy.test:3128", NULL, NULL);
        expect_proxy("HTTPS://me@Proxy.test/", "https://proxy.test:443", "me", "");
        expect_proxy("http://corp%5Cme:p@ss:%2F@[::1]:8080", "http://[::1]:8080", "corp\\me", "p@ss:/");
        expect_proxy("socks5h://:@proxy.test", "socks5h://proxy.test:1080", "", "");

        Error error;
        Proxy *proxy = NULL;
        for (const char *const *text =
                     LIST("ftp://me:hunter2@a.test", "http://me:hunter2@", "http://me:hunter2", "a.test:99999");
             *text; text++) {
                assert_int_equal(proxy_parse(*text, &proxy, &error), -EINVAL);
                assert_null(strstr(error.message, "hunter2"));
        }
}

static int parse_answer(long status, const char *body, json_t **tokens, Error *error) {
        return oauth_parse_answer(status, body, strlen(body), tokens, error);
}

static void an_issuers_answer_gives_tokens_or_only_its_error_code(void **state) {
        json_auto_t *tokens = NULL, *expected = json_pack("{ss si}", "access_token", "new", "expires_in", 90);
        Error error;
        assert_int_equal(parse_answer(200, "{\"access_token\":\"new\",\"refresh_token\":\"\",\"expires_in\":\"90\"}",
                                      &tokens, &error),
                         0);
        assert_true(json_equal(tokens, expected));

        assert_int_equal(
                parse_answer(200, "{\"error\":\"invalid_grant\",\"error_description\":\"old-token\"}", &tokens, &error),
                -EIO);
        assert_string_equal(error.message, "the issuer refused the refresh with status 200: invalid_grant");
        assert_int_equal(parse_answer(400, "{\"error\":\"bad token 12345\"}", &tokens, &error), -EIO);
        assert_null(strstr(error.message, "12345"));
        assert_int_equal(parse_answer(401, "<html>", &tokens, &error), -EACCES);
        assert_int_equal(parse_answer(302, "{\"access_token\":\"new\"}", &tokens, &error), -EIO);
        assert_int_equal(parse_answer(200, "{\"access_token\":7}", &tokens, &error), -EIO);
}

typedef bool Direction(Forward *forward, const char *data, size_t size, struct evbuffer *output);

/* Byte by byte, so that every value is cut in pieces. */
static bool expect_output(Forward *forward, Direction *direction, const char *input, const char *expected) {
        struct evbuffer *output = evbuffer_new();
        bool alive = true;
        for (; *input && alive; input++)
                alive = direction(forward, input, 1, output);
        evbuffer_add(output, "", 1);
        assert_string_equal((char *)evbuffer_pullup(output, -1), expected);
        evbuffer_free(output);
        return alive;
}

#define TO_PROXY " HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: Basic bWU6cHc=\r\n"

static void each_request_names_the_dialled_host_and_carries_the_login(void **state) {
        Forward *forward = forward_new("a.test", "me", "pw");
        assert_true(expect_output(
                forward, forward_request,
                "HEAD /1 HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: mine\r\nEmpty:\r\nA: b\r\n\r\n"
                "PUT /2 HTTP/1.1\r\nContent-Length: 2\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\nhi"
                "POST /3 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nT: 1\r\n\r\n",
                "HEAD http://a.test/1" TO_PROXY "Empty: \r\nA: b\r\n\r\n"
                "PUT http://a.test/2" TO_PROXY "Connection: upgrade\r\nContent-Length: 2\r\n\r\nhi"
                "POST http://a.test/3" TO_PROXY "Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n"));

        const char *answers = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"
                              "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\n{}"
                              "HTTP/1.0 200 OK\r\n\r\nup to the end";
        assert_true(expect_output(forward, forward_response, answers, answers));
        forward_free(forward);
}

static void no_request_can_name_another_host(void **state) {
        for (const char *const *request =
                     LIST("GET http://b.test/ HTTP/1.1\r\n\r\n", "GET @b.test/ HTTP/1.1\r\n\r\n",
                          "CONNECT b.test:443 HTTP/1.1\r\n\r\n", "TRACE / HTTP/1.1\r\n\r\n",
                          "POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                          "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
                          "POST / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", "\x16\x03\x01");
             *request; request++) {
                Forward *forward = forward_new("a.test", "me", "pw");
                assert_false(expect_output(forward, forward_request, *request, ""));
                forward_free(forward);
        }
}

static void an_error_page_that_may_quote_the_login_is_withheld(void **state) {
        Forward *forward = forward_new("a.test", "me", "pw");
        expect_output(forward, forward_request, "HEAD / HTTP/1.1\r\n\r\n", "HEAD http://a.test/" TO_PROXY "\r\n");
        assert_false(expect_output(
                forward, forward_response, "HTTP/1.1 503 No\r\nX-Squid-Error: bWU6cHc=\r\n\r\n",
                "HTTP/1.1 503 No\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: 68\r\n\r\n"));
        forward_free(forward);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(link_local_multicast_and_metadata_are_never_dialled),
                cmocka_unit_test(private_ranges_end_where_they_should),
                cmocka_unit_test(this_hosts_addresses_are_local),
                cmocka_unit_test(ranges_that_mirrors_and_vpns_use_are_ordinary),
                cmocka_unit_test(an_ipv4_address_keeps_its_class_inside_an_ipv6_one),
                cmocka_unit_test(a_denied_address_is_denied_in_every_form),
                cmocka_unit_test(no_proxy_takes_the_usual_spellings),
                cmocka_unit_test(loopback_never_goes_to_the_proxy),
                cmocka_unit_test(a_proxys_url_is_split_from_its_login),
                cmocka_unit_test(an_issuers_answer_gives_tokens_or_only_its_error_code),
                cmocka_unit_test(each_request_names_the_dialled_host_and_carries_the_login),
                cmocka_unit_test(no_request_can_name_another_host),
                cmocka_unit_test(an_error_page_that_may_quote_the_login_is_withheld),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
