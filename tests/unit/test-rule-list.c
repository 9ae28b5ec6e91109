#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/core/rule-list.h"
#include "proto/limits.h"
#include "proto/rule.h"

static Config config;
static json_t *rules, *compiled;
static Error error;

static int set_up(void **state) {
        rules = json_array();
        compiled = json_array();
        return 0;
}

static int tear_down(void **state) {
        json_decref(ptr_move(&rules));
        json_decref(ptr_move(&compiled));
        json_decref(ptr_move(&config.mirrors));
        json_decref(ptr_move(&config.apt_mirrors));
        return 0;
}

static int add(const char *text, bool lan, const char *method, const char *path) {
        json_auto_t *methods = json_pack("[s*]", method), *paths = json_pack("[s*]", path), *rule = NULL;
        int r = rule_new(&config, &(RuleSpec){ text, lan, methods, paths }, &rule, &error);
        return r < 0 ? r : rule_list_add(&config, rules, rule, &error);
}

static void allow(const char *text) {
        assert_int_equal(add(text, false, NULL, NULL), 0);
}

static void deny(const char *text) {
        json_auto_t *denial = denial_new(text);
        assert_int_equal(rule_list_add(&config, rules, denial, &error), 0);
}

static void allow_for_session(const char *text, int session) {
        json_auto_t *rule = NULL;
        assert_int_equal(rule_new(&config, &(RuleSpec){ text }, &rule, &error), 0);
        json_object_update_new(rule, json_pack("{si si}", "session", session, "deadline", 1));
        assert_int_equal(rule_list_add(&config, rules, rule, &error), 0);
}

static RuleVerdict judge(const char *host, uint16_t port) {
        json_array_clear(compiled);
        for (size_t i = 0; i < json_array_size(rules); i++)
                rule_compile(&config, json_array_get(rules, i), compiled);
        return rules_judge(compiled, host, port);
}

static void a_rule_is_stored_once_and_removed_by_its_one_spelling(void **state) {
        allow("A.test.");
        allow("a.test");
        assert_int_equal(json_array_size(rules), 1);
        assert_false(rule_list_remove(rules, "a.test:443"));
        assert_non_null(judge("a.test", 443).rule);
        assert_true(rule_list_remove(rules, "a.test"));
        assert_null(judge("a.test", 443).rule);
}

static void bad_parts_make_no_rule(void **state) {
        assert_int_equal(add("a.test", false, "GET,POST", NULL), -EINVAL);
        assert_int_equal(add("a.test", false, NULL, "mine/*"), -EINVAL);
        assert_int_equal(add("a.test", false, NULL, "/a?b=c"), -EINVAL);
        assert_int_equal(add(HOST_LOOPBACK_NAME, false, NULL, NULL), -EINVAL);
        assert_int_equal(add("@nmp", false, NULL, NULL), -EINVAL);
        assert_string_equal(error.hint, "Did you mean @npm?");
        assert_int_equal(json_array_size(rules), 0);
}

static void narrowed_rules_add_up_and_the_later_of_narrowed_and_whole_holds(void **state) {
        allow("a.test");
        assert_int_equal(add("a.test", false, "get", NULL), 0);
        assert_int_equal(add("a.test", false, "PUT", "/mine/*"), 0);
        assert_int_equal(add("a.test", true, "GET", NULL), 0);
        assert_int_equal(json_array_size(rules), 2);
        assert_true(judge("a.test", 443).narrowed && judge("a.test", 443).lan);

        allow("a.test");
        assert_int_equal(json_array_size(rules), 1);
        assert_false(judge("a.test", 443).narrowed || judge("a.test", 443).lan);
}

static void a_sessions_rule_replaces_no_other(void **state) {
        assert_int_equal(add("a.test", false, "GET", NULL), 0);
        allow_for_session("a.test", 1);
        allow_for_session("a.test", 2);
        allow_for_session("a.test", 2);
        assert_int_equal(json_array_size(rules), 3);
        allow("a.test");
        assert_int_equal(json_array_size(rules), 1);
        assert_false(rule_is_passing(json_array_get(rules, 0)));
}

static void a_denial_allows_nothing_and_goes_with_a_rule_that_covers_it(void **state) {
        deny("a.good.test:443");
        deny("a.good.test:22");
        assert_null(judge("a.good.test", 443).rule);
        assert_true(rule_list_has_denial(rules, "a.good.test:443"));
        allow("*.good.test");
        assert_false(rule_list_has_denial(rules, "a.good.test:443") || rule_list_has_denial(rules, "*.good.test"));
        assert_true(rule_list_has_denial(rules, "a.good.test:22"));
}

static void a_denied_name_covers_its_two_ports_but_a_denied_wildcard_no_name(void **state) {
        deny("a.test");
        deny("*.good.test");
        assert_true(rule_list_has_denial(rules, "a.test:80") && rule_list_has_denial(rules, "a.test:443"));
        assert_true(rule_list_has_denial(rules, "*.good.test"));
        assert_false(rule_list_has_denial(rules, "a.test:22") || rule_list_has_denial(rules, "a.good.test:443"));
}

static void the_oldest_denials_are_forgotten(void **state) {
        allow("kept.test");
        for (int i = 0; i <= LIMIT_DENIALS; i++) {
                scoped_free char *text = xasprintf("h%d.test:443", i);
                deny(text);
        }
        assert_int_equal(json_array_size(rules), LIMIT_DENIALS + 1);
        assert_false(rule_list_has_denial(rules, "h0.test:443"));
        assert_true(rule_list_has_denial(rules, "h1.test:443") && judge("kept.test", 443).rule);
}

static void a_full_list_takes_a_replacement_but_no_new_rule(void **state) {
        for (int i = 1; i < LIMIT_RULES; i++) {
                scoped_free char *text = xasprintf("h%d.test", i);
                json_t *rule = NULL;
                rule_new(&config, &(RuleSpec){ text }, &rule, &error);
                json_array_append_new(rules, rule);
        }
        allow("last.test");
        assert_int_equal(add("over.test", false, NULL, NULL), -EDQUOT);
        assert_int_equal(add("last.test", true, NULL, NULL), 0);
        assert_int_equal(json_array_size(rules), LIMIT_RULES);
}

static void a_damaged_rule_allows_nothing(void **state) {
        allow("a.test");
        allow("b.test");
        allow("c.test");
        json_object_del(json_array_get(rules, 0), "methods");
        json_object_del(json_array_get(rules, 1), "decision");
        json_object_set_new(json_array_get(rules, 2), "rule", json_string("*"));
        assert_null(judge("a.test", 443).rule);
        assert_int_equal(json_array_size(compiled), 0);
}

static void a_preset_follows_its_own_mirror_which_may_be_private(void **state) {
        config.mirrors =
                json_pack("{ss ss}", "pypi", "https://me:p@ss@Py.corp.test:8443/simple?a=@b", "go", "https://go.test");
        config.apt_mirrors = json_pack("[s]", "http://apt.corp.test/debian");
        allow("@pypi");
        assert_true(judge("py.corp.test", 8443).lan);
        assert_string_equal(json_get_string(judge("pypi.org", 443).rule, "by"), "@pypi");
        assert_false(judge("pypi.org", 443).lan);
        assert_false(judge("py.corp.test", 443).rule || judge("go.test", 443).rule || judge("apt.corp.test", 80).rule);
        allow("@apt");
        assert_true(judge("apt.corp.test", 80).lan);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(a_rule_is_stored_once_and_removed_by_its_one_spelling, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(bad_parts_make_no_rule, set_up, tear_down),
                cmocka_unit_test_setup_teardown(narrowed_rules_add_up_and_the_later_of_narrowed_and_whole_holds, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(a_sessions_rule_replaces_no_other, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_denial_allows_nothing_and_goes_with_a_rule_that_covers_it, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(a_denied_name_covers_its_two_ports_but_a_denied_wildcard_no_name,
                                                set_up, tear_down),
                cmocka_unit_test_setup_teardown(the_oldest_denials_are_forgotten, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_full_list_takes_a_replacement_but_no_new_rule, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_damaged_rule_allows_nothing, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_preset_follows_its_own_mirror_which_may_be_private, set_up,
                                                tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
