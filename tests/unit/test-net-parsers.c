/* What the gate makes of a guest's DNS queries and first bytes, and its table of made-up addresses. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "daemon/gate/net/dns.h"
#include "daemon/gate/net/names.h"
#include "daemon/gate/net/sniff.h"
#include "proto/guest.h"
#include "proto/limits.h"
#include "tests/unit/client-hello.h"

#include <cmocka.h>

#define BYTES(literal) (const uint8_t *)(literal), sizeof(literal) - 1
#define QUERY(name, type) "\x12\x34\1\0\0\1\0\0\0\0\0\0" name "\0\0" type "\0\1"

static void address_query_is_answered_with_its_own_spelling(void **state) {
        static const char expected[] = "\x12\x34\x81\x80\0\1\0\1\0\0\0\0\4GooD\4test\0\0\1\0\1"
                                       "\xc0\x0c\0\1\0\1\0\0\x0e\x10\0\4\xc6\x13\1\2";
        DnsQuery query;
        assert_int_equal(dns_parse(BYTES(QUERY("\4GooD\4test", "\1")), &query), DNS_OK);
        assert_string_equal(query.name, "good.test");
        assert_true(query.wants_address);

        uint8_t answer[DNS_ANSWER_BYTES];
        assert_int_equal(dns_format(&query, DNS_OK, 0xc6130102, answer), sizeof(expected) - 1);
        assert_memory_equal(answer, expected, sizeof(expected) - 1);

        assert_int_equal(dns_parse(BYTES(QUERY("\4good\4test", "\x1c")), &query), DNS_OK);
        assert_false(query.wants_address);
}

static void strange_names_are_refused_and_shown_escaped(void **state) {
        DnsQuery query;
        assert_int_equal(dns_parse(BYTES(QUERY("\3x\0y\4test", "\1")), &query), DNS_REFUSED);
        assert_string_equal(query.name, "x\\000y.test");
        assert_int_equal(dns_parse(BYTES(QUERY("\6x.good\4test", "\1")), &query), DNS_REFUSED);
        assert_string_equal(query.name, "x\\046good.test");
        assert_int_equal(dns_parse(BYTES(QUERY("\3x@y\4test", "\1")), &query), DNS_REFUSED);
        assert_int_equal(dns_parse(BYTES(QUERY("\3x\ny\4test", "\1")), &query), DNS_REFUSED);
        assert_int_equal(dns_parse(BYTES(QUERY("\3::1", "\1")), &query), DNS_REFUSED);
        assert_int_equal(dns_parse(BYTES(QUERY("", "\1")), &query), DNS_REFUSED);
}

static void cut_looped_and_overlong_queries_are_malformed(void **state) {
        static const uint8_t whole[] = QUERY("\4good\4test", "\1");
        DnsQuery query;
        for (size_t size = 0; size < sizeof(whole) - 1; size++)
                assert_int_equal(dns_parse(whole, size, &query), DNS_MALFORMED);
        assert_int_equal(dns_parse(BYTES(QUERY("\xc0\x0c", "\1")), &query), DNS_MALFORMED);

        /* Four labels of NULs, which grow most when they are escaped. */
        uint8_t longest[300] = { [5] = 1, [12] = 63, [76] = 63, [140] = 63, [204] = 61 };
        assert_int_equal(dns_parse(longest, sizeof(longest), &query), DNS_REFUSED);
        longest[204]++;
        assert_int_equal(dns_parse(longest, sizeof(longest), &query), DNS_MALFORMED);
}

static void names_keep_their_addresses_across_gates_and_when_the_table_is_full(void **state) {
        scoped_free void *memory = xcalloc(1, GATE_NAMES_BYTES);
        Names *names = names_new(memory);
        uint32_t first = names_address(names, "first.test", false);
        assert_null(names_lookup(names, first + 1));
        assert_null(names_lookup(names, first - 1));

        size_t count = 1;
        for (int favoured = 0; favoured < 2; favoured++) {
                for (char name[32];; count++) {
                        snprintf(name, sizeof(name), "n%zu.test", count);
                        if (!names_address(names, name, favoured))
                                break;
                }
                assert_int_equal(count, favoured ? LIMIT_NAMES : LIMIT_NAMES - 15000);
        }
        names_free(names);

        names = names_new(memory);
        assert_string_equal(names_lookup(names, first), "first.test");
        assert_int_equal(names_address(names, "first.test", false), first);
        names_free(names);

        memset(memory, 0xff, GATE_NAMES_BYTES);
        names = names_new(memory);
        assert_null(names_lookup(names, first));
        names_free(names);
}

static void server_name_is_found_however_the_hello_is_cut(void **state) {
        for (size_t record_size = 1; record_size < 100; record_size++) {
                Hello hello = client_hello("Good.Test.", 1, record_size);
                for (size_t size = 1; size < hello.size; size++)
                        assert_int_equal(sniff_client(hello.bytes, size).certainty, SNIFF_PARTIAL);
                Sniffed sniffed = sniff_client(hello.bytes, hello.size);
                assert_true(sniffed.protocol == PROTOCOL_TLS && sniffed.certainty == SNIFF_DONE && !sniffed.fault);
                assert_string_equal(sniffed.server_name, "good.test");
        }
}

static const char *fault_of(Hello hello) {
        return sniff_client(hello.bytes, hello.size).fault;
}

static void hello_may_name_no_server_but_not_two_or_a_strange_one(void **state) {
        assert_null(fault_of(client_hello("", 0, 500)));
        assert_non_null(fault_of(client_hello("good.test", 2, 500)));
        assert_non_null(fault_of(client_hello("", 1, 500)));
        assert_non_null(fault_of(client_hello("x@good.test", 1, 500)));

        Hello hello = client_hello("good.test_x", 1, 500);
        assert_null(fault_of(hello));
        hello.bytes[hello.size - 2] = '\0';
        assert_non_null(fault_of(hello));
        assert_non_null(sniff_client(BYTES("\x15\3\1\0\2\1\0")).fault); /* an alert before the hello */
        assert_non_null(sniff_client(BYTES("\x16\3\1\0\0")).fault);
}

static void http_is_told_from_other_text(void **state) {
        static const struct {
                const char *text;
                Protocol protocol;
                Certainty certainty;
        } cases[] = {
                { "GET / HTTP/1.1\r\n", PROTOCOL_HTTP },
                { "\r\n purge\t/\x01  http/1.0\n", PROTOCOL_HTTP },
                { "PRI * HTTP/2.0\r\n", PROTOCOL_HTTP },
                { "GET /so-far", PROTOCOL_HTTP, SNIFF_PARTIAL },
                { "hello", PROTOCOL_HTTP, SNIFF_POSSIBLE },
                { "GET key\r\n", PROTOCOL_OTHER },
                { "SSH-2.0-OpenSSH_9.2 Debian\r\n", PROTOCOL_OTHER },
                { "{\"json\"", PROTOCOL_OTHER },
                { "\x16\1", PROTOCOL_OTHER },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                Sniffed sniffed = sniff_client((const uint8_t *)cases[i].text, strlen(cases[i].text));
                if (sniffed.protocol != cases[i].protocol || sniffed.certainty != cases[i].certainty)
                        fail_msg("misjudged: %s", cases[i].text);
        }
        assert_true(sniff_http2_server(BYTES("\0\0\6\4\0\0\0\0\0")));
        assert_false(sniff_http2_server(BYTES("220 mail.test ready\r\n")));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(address_query_is_answered_with_its_own_spelling),
                cmocka_unit_test(strange_names_are_refused_and_shown_escaped),
                cmocka_unit_test(cut_looped_and_overlong_queries_are_malformed),
                cmocka_unit_test(names_keep_their_addresses_across_gates_and_when_the_table_is_full),
                cmocka_unit_test(server_name_is_found_however_the_hello_is_cut),
                cmocka_unit_test(hello_may_name_no_server_but_not_two_or_a_strange_one),
                cmocka_unit_test(http_is_told_from_other_text),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
