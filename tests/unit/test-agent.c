/* The guest agent's pure parts: the screen that a returning client gets, the ring of output, and edits to /etc. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "guest-agent/account.h"
#include "guest-agent/ring.h"
#include "guest-agent/screen.h"

#define CLEARED "\033[0m\033[H\033[2J"
#define AT_HOME "\033[1;1H\033[0m"

static char *painting_of(const char *output, size_t step) {
        Screen *screen = screen_new(4, 20);
        for (size_t done = 0, size = strlen(output); done < size; done += MIN(step, size - done))
                screen_feed(screen, output + done, MIN(step, size - done));

        struct evbuffer *out = evbuffer_new();
        screen_paint(screen, out);
        evbuffer_add(out, "", 1);
        char *painting = xstrdup((char *)evbuffer_pullup(out, -1));
        evbuffer_free(out);
        screen_free(screen);
        return painting;
}

/* However the output is split, and also when the painting itself is shown to a fresh screen. */
static void assert_paints(const char *output, const char *expected) {
        scoped_free char *whole = painting_of(output, SIZE_MAX), *split = painting_of(output, 1);
        scoped_free char *again = painting_of(whole, SIZE_MAX);
        assert_string_equal(whole, expected);
        assert_string_equal(split, expected);
        assert_string_equal(again, expected);
}

static void text_comes_back_with_its_style_and_cursor(void **state) {
        assert_paints("", CLEARED AT_HOME);
        assert_paints("a\033[2;3H\033[1;31mb\033[0;48;5;200;38;2;1;2;3mc",
                      CLEARED "\033[1;1Ha\033[2;3H\033[0;1;31mb\033[0;38;2;1;2;3;48;5;200mc"
                              "\033[2;5H\033[0;38;2;1;2;3;48;5;200m");
}

static void wide_and_combined_characters_keep_their_places(void **state) {
        scoped_free char *painting = painting_of("\u6f22e\u0301\U0001f600", SIZE_MAX);
        assert_true(starts_with(painting, CLEARED "\033[1;1H\u6f22e\u0301\U0001f600\033[1;"));
}

static void only_what_is_on_the_screen_comes_back(void **state) {
        assert_paints("gone\r\n\r\n\r\n\033[6n\033]0;title\a\r\nlast", CLEARED "\033[4;1Hlast\033[4;5H\033[0m");
}

static void modes_come_back(void **state) {
        assert_paints("\033[?1049h\033[?1;2004h\033[?25l\033[?1000h\033[?1002;1006h\033=\033[>4;2m\033[5 q\033[2;3r",
                      "\033[?1049h" CLEARED "\033[2;3r\033[?1h\033[?25l\033[?1002h\033[?1006h\033[?2004h"
                      "\033=\033[>4;2m\033[5 q" AT_HOME);
}

static void modes_that_were_left_stay_off(void **state) {
        assert_paints("\033[?1049;2004;1003h\033=\033[>4;2m\033[>1u\033[<u\033[>4m\033>\033[?1049;2004;1003l",
                      CLEARED AT_HOME);
        assert_paints("\033[?2004h\033[>1u\033c", CLEARED AT_HOME);
}

static void each_screen_has_its_own_keyboard_flags(void **state) {
        assert_paints("\033[>1u\033[?1049h\033[>3u\033[=8;2u", "\033[>1u\033[?1049h\033[>11u" CLEARED AT_HOME);
        assert_paints("\033[>1u\033[?1049h\033[>3u\033[?1049l", "\033[>1u" CLEARED AT_HOME);
}

static void a_sequence_with_too_many_arguments_does_no_harm(void **state) {
        assert_paints("\033[0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0;0mok",
                      CLEARED "\033[1;1Hok\033[1;3H\033[0m");
}

static void the_ring_keeps_the_newest_bytes_and_their_types(void **state) {
        Ring ring = { .frames = evbuffer_new() };
        struct evbuffer *copy = evbuffer_new();
        ring_add(&ring, FRAME_OUTPUT, "dropped", 7);
        ring_add(&ring, FRAME_ERROR_OUTPUT, "0123456789", 10);
        ring_add(&ring, FRAME_OUTPUT, "abcdefghij", 10);
        ring_trim(&ring, 14);
        buffer_copy(ring.frames, copy);

        static const char expected[] = "\021\0\0\0\0046789\020\0\0\0\012abcdefghij";
        assert_int_equal(evbuffer_get_length(copy), sizeof(expected) - 1);
        assert_memory_equal(evbuffer_pullup(copy, -1), expected, sizeof(expected) - 1);

        for (int i = 0; i < 1000; i++)
                ring_add(&ring, FRAME_OUTPUT, "x", 1);
        ring_trim(&ring, 600);
        assert_int_equal(evbuffer_get_length(ring.frames), 1200);
        evbuffer_free(ring.frames);
        evbuffer_free(copy);
}

static void a_line_replaces_only_those_with_its_key(void **state) {
        const char *text = "root:0\nagent:1\nagents:2\nlast:3";
        scoped_free char *first = lines_replace(text, "agent:", "agent:9\n", true);
        scoped_free char *last = lines_replace(text, "agent:", "agent:9\n", false);
        assert_string_equal(first, "agent:9\nroot:0\nagents:2\nlast:3\n");
        assert_string_equal(last, "root:0\nagents:2\nlast:3\nagent:9\n");
        assert_true(lines_contain(text, "last:"));
        assert_false(lines_contain(text, "gent:"));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(text_comes_back_with_its_style_and_cursor),
                cmocka_unit_test(wide_and_combined_characters_keep_their_places),
                cmocka_unit_test(only_what_is_on_the_screen_comes_back),
                cmocka_unit_test(modes_come_back),
                cmocka_unit_test(modes_that_were_left_stay_off),
                cmocka_unit_test(each_screen_has_its_own_keyboard_flags),
                cmocka_unit_test(a_sequence_with_too_many_arguments_does_no_harm),
                cmocka_unit_test(the_ring_keeps_the_newest_bytes_and_their_types),
                cmocka_unit_test(a_line_replaces_only_those_with_its_key),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
