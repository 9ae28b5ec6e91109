#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "proto/rule.h"
#include "proto/schema.h"

static json_t *rules;
static char *text;

static int tear_down(void **state) {
        json_decref(ptr_move(&rules));
        free(ptr_move(&text));
        return 0;
}

static void expect_spelling(const char *typed, const char *canonical) {
        HostPattern pattern;
        if (host_pattern_parse(typed, &pattern, NULL) < 0)
                fail_msg("%s is refused", typed);
        free(text);
        text = host_port_format(pattern.host, pattern.port);
        assert_string_equal(text, canonical);
}

static void a_rule_has_one_spelling(void **state) {
        expect_spelling("Example.COM.", "example.com");
        expect_spelling("example.com:00443", "example.com:443");
        expect_spelling("*.Example.com:65535", "*.example.com:65535");
        expect_spelling("_service.a-b.test:1", "_service.a-b.test:1");
        expect_spelling("192.0.2.1:22", "192.0.2.1:22");
        expect_spelling("[2001:DB8:0::1]:22", "[2001:db8::1]:22");
}

static void a_bad_rule_is_refused_and_quoted(void **state) {
        static const char *const bad[] = {
                "",
                ".",
                "*",
                "*.",
                "*:80",
                "a.*.test",
                "*a.test",
                "*.*.test",
                "a..test",
                ".a.test",
                "-a.test",
                "a.test..",
                "a b.test",
                "a.test\n",
                "me@a.test",
                "b\xc3\xbc.test",
                "https://a.test",
                "a.test/x",
                "10.0.0.0/8",
                "a.test:",
                "a.test:0",
                "a.test:65536",
                "a.test:-1",
                "a.test:80:80",
                "a.test:http",
                "a.test: 80",
                ":80",
                "[::1",
                "[::1]80",
                "[a.test]",
                "::1",
                "127.1",
                "2130706433",
                "0x7f000001",
                "0177.0.0.1",
                "256.1.1.1",
                "*.2.3.4",
        };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++) {
                HostPattern pattern = { "untouched", 7 };
                Error error;
                if (host_pattern_parse(bad[i], &pattern, &error) != -EINVAL)
                        fail_msg("'%s' is accepted", bad[i]);
                assert_non_null(strstr(error.message, bad[i]));
                assert_string_equal(pattern.host, "untouched");
        }
}

static void names_end_at_the_limits_of_dns(void **state) {
        char name[400] = { 0 };
        HostPattern pattern;
        memset(name, 'a', 63);
        assert_true(host_is_valid(name));
        name[63] = 'a';
        assert_false(host_is_valid(name));

        memset(name, 'a', 253);
        name[50] = name[100] = name[150] = name[200] = '.';
        assert_int_equal(host_pattern_parse(name, &pattern, NULL), 0);
        for (size_t length = 253; length < sizeof(name) - 1; length++) {
                name[length] = 'a';
                assert_int_equal(host_pattern_parse(name, &pattern, NULL), -EINVAL);
        }
}

static void only_the_canonical_spelling_is_a_host(void **state) {
        assert_true(host_is_valid("a.test") && host_is_valid("192.0.2.1") && host_is_valid("2001:db8::1"));
        assert_false(host_is_valid("A.test") || host_is_valid("a.test.") || host_is_valid("*.test"));
        assert_false(host_is_valid("2001:db8:0::1") || host_is_address("a.test"));
}

static void a_wildcard_matches_only_names_below_its_domain(void **state) {
        static const char *const others[] = { "good.test",      ".good.test",
                                              "notgood.test",   "a.good.test.other.test",
                                              "me@a.good.test", "a\n.good.test",
                                              "*.good.test" };
        assert_true(host_matches("*.good.test", "a.good.test") && host_matches("*.good.test", "a.b.good.test"));
        for (size_t i = 0; i < N_ELEMENTS(others); i++)
                if (host_matches("*.good.test", others[i]))
                        fail_msg("%s matches", others[i]);
        assert_false(host_matches("good.test", "a.good.test"));
}

static void no_wildcard_reaches_the_hosts_loopback(void **state) {
        assert_true(host_matches(HOST_LOOPBACK_NAME, HOST_LOOPBACK_NAME) && host_matches("*.internal", "a.internal"));
        assert_false(host_matches("*.internal", HOST_LOOPBACK_NAME) ||
                     host_matches("*.sbx.internal", HOST_LOOPBACK_NAME));
}

static void no_port_allows_the_webs_two_and_denies_all(void **state) {
        rules = json_pack("[{ss} {ss si}]", "host", "a.test", "host", "b.test", "port", 22);
        assert_true(rules_judge(rules, "a.test", 80).rule && rules_judge(rules, "a.test", 443).rule);
        assert_null(rules_judge(rules, "a.test", 22).rule);
        assert_ptr_equal(rules_judge(rules, "b.test", 22).rule, json_array_get(rules, 1));
        assert_null(rules_judge(rules, "b.test", 443).rule);

        assert_true(rules_denying(rules, "a.test", 22) && rules_denying(rules, "b.test", 22));
        assert_false(rules_denying(rules, "b.test", 443) || rules_denying(rules, "c.test", 22));
}

static void a_narrowed_rule_outweighs_a_whole_one_and_lan_adds_up(void **state) {
        rules = json_pack("[{ss} {ss s[s]} {ss sb}]", "host", "*.test", "host", "a.test", "methods", "GET", "host",
                          "a.test", "lan", true);
        RuleVerdict narrowed = rules_judge(rules, "a.test", 443), whole = rules_judge(rules, "b.test", 443);
        assert_ptr_equal(narrowed.rule, json_array_get(rules, 1));
        assert_true(narrowed.narrowed && narrowed.lan);
        assert_ptr_equal(whole.rule, json_array_get(rules, 0));
        assert_false(whole.narrowed || whole.lan);
}

static void missing_or_broken_rules_allow_nothing(void **state) {
        rules = json_pack("[n s {} {si}]", "a.test", "host", 1);
        assert_null(rules_judge(rules, "a.test", 443).rule);
        assert_null(rules_judge(NULL, "a.test", 443).rule);
}

static void the_index_finds_what_a_search_does_in_the_same_order(void **state) {
        static const char *const patterns[] = { "*.b.test", "a.b.test", "*.test", "b.test",   "*.b.test",
                                                "*.1",      "10.0.0.1", "::1",    "a.b.test", "*.internal" };
        static const char *const hosts[] = { "a.b.test", "c.a.b.test", "b.test", "ab.test",
                                             "test",     "10.0.0.1",   "::1",    HOST_LOOPBACK_NAME };
        rules = json_pack("[n {}]");
        for (size_t i = 0; i < N_ELEMENTS(patterns); i++)
                json_array_append_new(rules, json_pack("{ss si}", "host", patterns[i], "port", (int)i));
        json_auto_t *index = rules_index(rules);
        for (size_t i = 0; i < N_ELEMENTS(hosts); i++) {
                json_auto_t *found = rules_for_host(rules, index, hosts[i]), *searched = json_array();
                for (size_t j = 0; j < N_ELEMENTS(patterns); j++)
                        if (host_matches(patterns[j], hosts[i]))
                                json_array_append(searched, json_array_get(rules, 2 + j));
                if (!json_equal(found, searched))
                        fail_msg("the index is wrong about %s", hosts[i]);
        }
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_teardown(a_rule_has_one_spelling, tear_down),
                cmocka_unit_test_teardown(a_bad_rule_is_refused_and_quoted, tear_down),
                cmocka_unit_test_teardown(names_end_at_the_limits_of_dns, tear_down),
                cmocka_unit_test_teardown(only_the_canonical_spelling_is_a_host, tear_down),
                cmocka_unit_test_teardown(a_wildcard_matches_only_names_below_its_domain, tear_down),
                cmocka_unit_test_teardown(no_wildcard_reaches_the_hosts_loopback, tear_down),
                cmocka_unit_test_teardown(no_port_allows_the_webs_two_and_denies_all, tear_down),
                cmocka_unit_test_teardown(a_narrowed_rule_outweighs_a_whole_one_and_lan_adds_up, tear_down),
                cmocka_unit_test_teardown(missing_or_broken_rules_allow_nothing, tear_down),
                cmocka_unit_test_teardown(the_index_finds_what_a_search_does_in_the_same_order, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
