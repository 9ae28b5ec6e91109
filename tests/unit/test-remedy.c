#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "daemon/core/remedy.h"
#include "proto/util.h"

static char *command;

static int tear_down(void **state) {
        free(ptr_move(&command));
        return 0;
}

static const char *remedy(const char *action, const char *target, const char *by, const char *detail) {
        free(command);
        command = remedy_command("box", action, target, by, detail);
        return command ? command : "none";
}

static void each_refusal_has_the_command_that_lifts_it(void **state) {
        assert_string_equal(remedy("connect", "a.test:443", BY_NO_RULE, NULL), "sbxctl allow box a.test:443");
        assert_string_equal(remedy("connect", "a.test:22", BY_DENIAL, NULL), "sbxctl allow box a.test:22");
        assert_string_equal(remedy("connect", "a.test:80", BY_PRIVATE, "x"), "sbxctl allow box a.test:80 --lan");
        assert_string_equal(remedy("connect", "a.test:80", BY_OFFLINE, NULL), "sbxctl set box --no-offline");
        assert_string_equal(remedy("connect", "[2001:db8::1]:22", BY_NO_RULE, NULL),
                            "sbxctl allow box '[2001:db8::1]:22'");
        assert_string_equal(remedy("request", "a.test:443", BY_GATE, "PUT /a/b-1.txt"),
                            "sbxctl allow box a.test:443 --method PUT --path /a/b-1.txt");
}

static void what_no_command_lifts_has_none(void **state) {
        assert_string_equal(remedy("connect", "a.test:443", BY_ADMINISTRATOR, NULL), "none");
        assert_string_equal(remedy("connect", "a.test:443", "sbxd", "connection refused"), "none");
        assert_string_equal(remedy("close", "a.test:443", BY_GATE, "GET /"), "none");
        assert_string_equal(remedy("disallow", "a.test:443", "user", NULL), "none");
        assert_string_equal(remedy("request", "a.test:443", BY_GATE, NULL), "none");
        assert_string_equal(remedy("connect", NULL, BY_NO_RULE, NULL), "none");
        assert_null(remedy_command(NULL, "connect", "a.test:443", BY_NO_RULE, NULL));
}

static void a_guest_cannot_put_shell_syntax_or_a_wildcard_into_one(void **state) {
        static const char *const targets[] = {
                "*.test:443", "a.test;id", "$(id).test:443", "--always", "@npm", "(many)"
        };
        static const char *const details[] = { "",           "GET",       "GET ",       " /a",       "GET a",
                                               "GET /*",     "GET /a;id", "GET /$(id)", "GET /`id`", "GET /a --always",
                                               "GET /a\nid", "GET /'",    "GET /{a,b}", "G;T /a" };
        for (size_t i = 0; i < N_ELEMENTS(targets); i++)
                assert_string_equal(remedy("connect", targets[i], BY_NO_RULE, NULL), "none");
        for (size_t i = 0; i < N_ELEMENTS(details); i++)
                assert_string_equal(remedy("request", "a.test:443", BY_GATE, details[i]), "none");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_teardown(each_refusal_has_the_command_that_lifts_it, tear_down),
                cmocka_unit_test_teardown(what_no_command_lifts_has_none, tear_down),
                cmocka_unit_test_teardown(a_guest_cannot_put_shell_syntax_or_a_wildcard_into_one, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
