#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "client/filter.h"

#define BAD "\xef\xbf\xbd"

typedef struct Fixture {
        Filter filter;
        struct evbuffer *out;
} Fixture;

static int setup(void **state) {
        Fixture *fixture = *state = xnew(Fixture);
        fixture->out = must(evbuffer_new());
        return 0;
}

static int teardown(void **state) {
        Fixture *fixture = *state;
        evbuffer_free(fixture->out);
        free(fixture);
        return 0;
}

static void expect_output(Fixture *fixture, const char *expected) {
        evbuffer_add(fixture->out, "", 1);
        assert_string_equal((const char *)evbuffer_pullup(fixture->out, -1), expected);
        evbuffer_drain(fixture->out, evbuffer_get_length(fixture->out));
}

static void feed(Fixture *fixture, const char *text) {
        filter_feed(&fixture->filter, text, strlen(text), fixture->out);
}

/* Cut in two at every place, and then byte by byte. */
static void check(Fixture *fixture, const char *input, const char *expected) {
        for (size_t cut = 0; cut <= strlen(input); cut++) {
                filter_feed(&fixture->filter, input, cut, fixture->out);
                feed(fixture, input + cut);
                expect_output(fixture, expected);
        }
        for (const char *byte = input; *byte; byte++)
                filter_feed(&fixture->filter, byte, 1, fixture->out);
        expect_output(fixture, expected);
}

static void check_all(Fixture *fixture, const char *const *sequences, bool pass) {
        for (; *sequences; sequences++) {
                char input[256] = "<";
                strncat(strncat(input, *sequences, sizeof(input) - 3), ">", 2);
                check(fixture, input, pass ? input : "<>");
        }
}

#define PASSES(...) check_all(*state, (const char *const[]){ __VA_ARGS__, NULL }, true)
#define DROPS(...) check_all(*state, (const char *const[]){ __VA_ARGS__, NULL }, false)

static void text_and_drawing_pass(void **state) {
        PASSES("plain\r\n\t\b\a", "é ❝ ✓ 日本 🐐", "\033[1;38:2::1:2:3m", "\033[?1049h", "\033[2J\033[10;20H",
               "\0337\0338", "\033(0lqk\033(B", "\033[2 q", "\033[>1u", "\033[>4;2m", "\033[?2004h", "\033]0;títle\a",
               "\033]8;id=1;https://a.test/\033\\link\033]8;;\033\\", "\033]133;D;0\a", "\033[22;0t");
}

static void the_clipboard_is_out_of_reach(void **state) {
        DROPS("\033]52;c;aGk=\a", "\033]52;c;aGk=\033\\", "\033]52;c;?\a", "\033]052;;?\a", "\033]5\n2;c;?\a",
              "\033]5522;type=read;Lg==\033\\", "\033[?5522h", "\033[?25;5522h", "\033]1337;Copy=:aGk=\a");
}

static void the_setting_allows_writes_but_never_reads(void **state) {
        Fixture *fixture = *state;
        fixture->filter.allow_clipboard = fixture->filter.allow_queries = true;
        PASSES("\033]52;c;aGk=\a", "\033]52;;aGk=\033\\");
        DROPS("\033]52;c;?\a", "\033]52;?\a", "\033]52;c;aGk=;?\a", "\033]52;c; ?\a", "\033]52;c;\n?\033\\");
        check(fixture, "\033]52;c;aG\r\nk=\a", "\033]52;c;aGk=\a");
}

static void files_printers_and_pass_through_are_dropped(void **state) {
        DROPS("\033]1337;File=name=eA==:aGk=\a", "\033]5113;ac=send\033\\", "\033_Ga=T,t=f;L2V0Yw==\033\\",
              "\033Ptmux;\033\033]52;c;aGk=\a\033\\", "\033P\033]52;c;?\a\033\\", "\033P@kitty-cmd{}\033\\",
              "\033P1000p\033\\", "\033^x\033\\", "\033Xx\033\\", "\033kname\033\\", "\033[5i", "\033[?4i",
              "\033]7;file:///etc\a", "\033]8;;file:///etc/passwd\a", "\033]9;7;calc\a", "\033]50;font\a");
}

static void nothing_is_echoed_back_in_the_guests_words(void **state) {
        ((Fixture *)*state)->filter.allow_queries = true;
        DROPS("\033[21t", "\033[20t", "\033[0021;0t", "\033[4294967317t", "\033P$qa\r\033\\", "\033P+q61\033\\", "\005",
              "\033[1;1;1;1;1;1*y", "\033]21;a=?\a");
}

static void the_terminal_keeps_its_grammar_colours_and_keyboard(void **state) {
        DROPS("\033%@", "\033 G", "\033[?2l", "\033[?38h", "\033[61;0\"p", "\033[?9001h", "\033[2h", "\033[4;2h",
              "\033]11;#000000\a", "\033]4;1;?;2;red\a", "\033[8;1;1t");
}

static void queries_pass_only_if_the_guest_gets_the_reply(void **state) {
        Fixture *fixture = *state;
        DROPS("\033[c", "\033[6n", "\033[?u", "\033[?2026$p", "\033]11;?\a", "\033[18t");
        assert_int_equal(fixture->filter.modes, 0);
        fixture->filter.allow_queries = true;
        PASSES("\033[c", "\033[6n", "\033[?u", "\033[?2026$p", "\033]11;?\a", "\033[18t");
        assert_true(fixture->filter.modes & MODE_QUERIED);
}

static void c1_forms_are_the_same_sequences(void **state) {
        DROPS("\23552;c;?\234", "\302\23552;c;?\302\234", "\23321t", "\302\23321t", "\220$qx\234", "\302\237Gx\033\\");
        check(*state, "\302\2331m", "\033[1m");
        check(*state, "a\237b\nc", "a\nc");
}

static void dropping_never_joins_what_is_left_into_a_sequence(void **state) {
        check(*state, "\033\033[5i]52;c;?\a", "]52;c;?\a");
        check(*state, "\033\005]52;c;?\a", "");
        check(*state, "\033\n]52;c;?\a", "\n");
        check(*state, "\033[2\1771t", "");
        check(*state, "\302\033[5i\23552;c;?\a", BAD);
        check(*state, "\033]0;a\033]52;c;?\a", "");
        check(*state, "\033]0;a\030b\033[1\032c", "bc");
        check(*state, "\300\257\342\235x", BAD BAD BAD "x");
}

static void half_a_sequence_is_held_back(void **state) {
        feed(*state, "a\033[3");
        expect_output(*state, "a");
        feed(*state, "1m\303");
        expect_output(*state, "\033[31m");
        feed(*state, "\251");
        expect_output(*state, "é");
}

static void a_string_may_reach_the_limit_but_not_pass_it(void **state) {
        Fixture *fixture = *state;
        fixture->filter.allow_clipboard = true;
        for (size_t size = LIMIT_TERMINAL_STRING_BYTES + 1; size >= LIMIT_TERMINAL_STRING_BYTES; size--) {
                feed(fixture, "\033]52;c;");
                for (size_t i = strlen("52;c;"); i < size; i++)
                        feed(fixture, "A");
                feed(fixture, "\a");
                assert_int_equal(evbuffer_get_length(fixture->out), size > LIMIT_TERMINAL_STRING_BYTES ? 0 : size + 3);
        }
}

static void modes_are_tracked(void **state) {
        Fixture *fixture = *state;
        feed(fixture, "text\r\n");
        assert_int_equal(fixture->filter.modes, 0);
        feed(fixture, "\033[?1;1049h\033[>1u");
        assert_int_equal(fixture->filter.modes, MODE_TOUCHED | MODE_ALTERNATE_SCREEN | MODE_KITTY_KEYS);
        feed(fixture, "\033[?1049l\033[>4;2m");
        assert_int_equal(fixture->filter.modes, MODE_TOUCHED | MODE_KITTY_KEYS | MODE_OTHER_KEYS);
}

/* If a second pass changed anything, the first would have let out something that it had not judged. */
static void filtered_noise_passes_a_second_time_unchanged(void **state) {
        static const char alphabet[] = "\033\033\033[[]]P\\\a\n\030;;?0125ctmh \302\235\233\234\342";
        Fixture *fixture = *state;
        uint32_t seed = 1;
        for (unsigned round = 0; round < 5000; round++) {
                char text[256] = "";
                for (size_t i = 0; i < 40; i++) {
                        seed = seed * 1664525 + 1013904223;
                        text[i] = alphabet[(seed >> 16) % strlen(alphabet)];
                }
                text[40] = '\030';
                feed(fixture, text);
                text[evbuffer_remove(fixture->out, text, sizeof(text) - 1)] = '\0';
                feed(fixture, text);
                expect_output(fixture, text);
        }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(text_and_drawing_pass),
                TEST(the_clipboard_is_out_of_reach),
                TEST(the_setting_allows_writes_but_never_reads),
                TEST(files_printers_and_pass_through_are_dropped),
                TEST(nothing_is_echoed_back_in_the_guests_words),
                TEST(the_terminal_keeps_its_grammar_colours_and_keyboard),
                TEST(queries_pass_only_if_the_guest_gets_the_reply),
                TEST(c1_forms_are_the_same_sequences),
                TEST(dropping_never_joins_what_is_left_into_a_sequence),
                TEST(half_a_sequence_is_held_back),
                TEST(a_string_may_reach_the_limit_but_not_pass_it),
                TEST(modes_are_tracked),
                TEST(filtered_noise_passes_a_second_time_unchanged),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
