#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "client/keys.h"

static int setup(void **state) {
        *state = must(evbuffer_new());
        return 0;
}

static int teardown(void **state) {
        evbuffer_free(*state);
        return 0;
}

/* `expected` is what the guest gets, with "<menu>" where the menu opens. The input comes in pieces of every size. */
static void check(struct evbuffer *out, const char *input, const char *expected) {
        for (size_t piece = 1; piece <= strlen(input); piece++) {
                KeyScanner scanner = { 0 };
                size_t used;
                for (const char *rest = input; *rest; rest += used)
                        if (key_scanner_feed(&scanner, rest, MIN(piece, strlen(rest)), &used, out))
                                evbuffer_add_printf(out, "<menu>");
                key_scanner_flush(&scanner, out);
                evbuffer_add(out, "", 1);
                assert_string_equal((const char *)evbuffer_pullup(out, -1), expected);
                evbuffer_drain(out, evbuffer_get_length(out));
        }
}

static void every_encoding_opens_the_menu_and_is_withheld(void **state) {
        check(*state, "a\035b", "a<menu>b");
        check(*state, "a\033[93;5ub", "a<menu>b");
        check(*state, "a\033[93;5:1ub", "a<menu>b");
        check(*state, "a\033[93;197ub", "a<menu>b"); /* with Caps Lock and Num Lock */
        check(*state, "a\033[93:125:93;5;29ub", "a<menu>b");
        check(*state, "a\033[1098::93;5ub", "a<menu>b"); /* a Cyrillic layout */
        check(*state, "a\033[27;5;93~b", "a<menu>b");
        check(*state, "\033\033[93;5u", "\033<menu>");
        check(*state, "\033[1\035", "\033[1<menu>");
}

static void its_release_is_withheld_too(void **state) {
        check(*state, "a\033[93;5:3ub", "ab");
}

static void other_keys_pass_unchanged(void **state) {
        static const char *const keys[] = {
                "]",          "\033",         "\033]",        "\033[A",     "\033[93u",
                "\033[93;2u", "\033[93;3u",   "\033[193;5u",  "\033[93;5~", "\033[27;2;93~",
                "\033[99;5u", "\033[27;5;9~", "\033[<0;1;1M", "\033[93;5",  "\033[200~é\033[201~",
        };
        for (size_t i = 0; i < N_ELEMENTS(keys); i++)
                check(*state, keys[i], keys[i]);

        char endless[200] = "\033[";
        memset(endless + 2, '1', sizeof(endless) - 3);
        check(*state, endless, endless);
}

static void check_reader(const char *input, const char *expected) {
        KeyReader reader = READER_KEYS;
        char keys[64] = "";
        for (size_t count = 0; *input; input++)
                if ((keys[count] = key_reader_feed(&reader, *input)))
                        count++;
        assert_string_equal(keys, expected);
}

static void the_menu_takes_no_key_from_a_reply(void **state) {
        check_reader("\033[0n\033[?62;4c\033[?2026;2$y\033[5;1Rq", "q");
        check_reader("\033]11;rgb:aaaa/dddd/0000\033\\q", "q");
        check_reader("\033]10;rgb:aa/dd/00\aq", "q");
        check_reader("\033P>|kitty(a r k)\033\\q", "q");
        check_reader("\033[Markq", "q");
        check_reader("\033[97;1:3u\033OA\033aq", "q");
        check_reader("a\r", "a\r");
}

static void an_unfinished_sequence_does_not_trap_the_user(void **state) {
        check_reader("\033]a\rq", "q");
        check_reader("\033]a\003", "\003");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(every_encoding_opens_the_menu_and_is_withheld, setup, teardown),
                cmocka_unit_test_setup_teardown(its_release_is_withheld_too, setup, teardown),
                cmocka_unit_test_setup_teardown(other_keys_pass_unchanged, setup, teardown),
                cmocka_unit_test(the_menu_takes_no_key_from_a_reply),
                cmocka_unit_test(an_unfinished_sequence_does_not_trap_the_user),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
