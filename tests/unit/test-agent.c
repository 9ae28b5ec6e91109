/* The guest agent's pure parts: the screen that a returning client gets, the ring of output, and edits to /etc,
 * trust stores and git's settings among them, and the patterns of local folders. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "guest-agent/etc.h"
#include "guest-agent/forge.h"
#include "guest-agent/keystore.h"
#include "guest-agent/locals/pattern.h"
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

static void ring_feed(Ring *ring, FrameType type, const char *text) {
        int ends[2];
        assert_int_equal(pipe(ends), 0);
        assert_int_equal(write(ends[1], text, strlen(text)), strlen(text));
        Block *block;
        assert_int_equal(blocks_read(ends[0], type, &block, 1), 1);
        ring_add(ring, block);
        block_unref(block);
        close(ends[0]);
        close(ends[1]);
}

static void the_ring_cuts_a_shared_block_without_changing_it(void **state) {
        static char text[FRAME_BULK_BYTES + 1];
        memset(text, 'x', FRAME_BULK_BYTES);
        Ring ring = { .frames = evbuffer_new() };
        ring_feed(&ring, FRAME_OUTPUT, text);
        const uint8_t *shared = evbuffer_pullup(ring.frames, -1);

        ring_trim(&ring, 100);
        assert_memory_equal(shared + FRAME_HEADER_BYTES, text, FRAME_BULK_BYTES);
        assert_int_equal(evbuffer_get_length(ring.frames), FRAME_HEADER_BYTES + 100);
        assert_memory_equal(evbuffer_pullup(ring.frames, -1), "\020\0\0\0\144xxx", 8);
        evbuffer_free(ring.frames);
}

static void the_ring_keeps_the_newest_bytes_and_their_types(void **state) {
        Ring ring = { .frames = evbuffer_new() };
        struct evbuffer *copy = evbuffer_new();
        ring_feed(&ring, FRAME_OUTPUT, "dropped");
        ring_feed(&ring, FRAME_ERROR_OUTPUT, "0123456789");
        ring_feed(&ring, FRAME_OUTPUT, "abcdefghij");
        ring_trim(&ring, 14);
        buffer_copy(ring.frames, copy);

        static const char expected[] = "\021\0\0\0\0046789\020\0\0\0\012abcdefghij";
        assert_int_equal(evbuffer_get_length(copy), sizeof(expected) - 1);
        assert_memory_equal(evbuffer_pullup(copy, -1), expected, sizeof(expected) - 1);

        for (int i = 0; i < 1000; i++)
                ring_feed(&ring, FRAME_OUTPUT, "x");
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

#define PEM(base64) "-----BEGIN CERTIFICATE-----\n" base64 "\n-----END CERTIFICATE-----\n"

static void only_whole_certificates_are_taken_and_each_once(void **state) {
        scoped_certificates list = { 0 };
        certificates_add(&list, "words\r\n-----BEGIN CERTIFICATE-----\r\nYWJj\r\n-----END CERTIFICATE-----");
        certificates_add(&list, PEM("YWJj") PEM("?") PEM("") "-----BEGIN CERTIFICATE-----\nZGVm\n" PEM("Z2hp"));
        assert_int_equal(list.count, 2);
        assert_string_equal(list.items[0].name, "sbx-gate-a9993e364706816a");
        assert_string_equal(list.items[0].pem, PEM("YWJj"));
        assert_memory_equal(list.items[1].der, "ghi", list.items[1].der_size);
}

static void assert_bundle(const char *bundle, const char *before, const char *after, const char *expected) {
        scoped_certificates installed = { 0 };
        scoped_certificates wanted = { 0 };
        certificates_add(&installed, before);
        certificates_add(&wanted, after);
        scoped_free char *edited = bundle_edit(bundle, &installed, &wanted);
        assert_string_equal(edited, expected);
}

static void a_bundle_gains_and_loses_only_our_certificates(void **state) {
        assert_bundle("theirs", "", PEM("YWJj"), "theirs\n" PEM("YWJj"));
        assert_bundle(PEM("YWJj") "theirs\n", PEM("YWJj"), PEM("YWJj"), PEM("YWJj") "theirs\n");
        assert_bundle(PEM("YWJj") "theirs\n", PEM("YWJj"), PEM("ZGVm"), "theirs\n" PEM("ZGVm"));
        assert_bundle("", PEM("YWJj"), PEM("YWJj"), PEM("YWJj"));
        assert_bundle(PEM("YWJj"), "", PEM("YWJj"), PEM("YWJj") PEM("YWJj"));
        assert_bundle(PEM("YWJj") PEM("YWJj"), PEM("YWJj"), "", PEM("YWJj"));
}

/* A key with a chain of one, and a trusted certificate. */
static const uint8_t java_store[] = "\xfe\xed\xfe\xed\0\0\0\2\0\0\0\2"
                                    "\0\0\0\1\0\1k\0\0\0\0\0\0\0\0\0\0\0\3key\0\0\0\1\0\5X.509\0\0\0\3one"
                                    "\0\0\0\2\0\1t\0\0\0\0\0\0\0\0\0\5X.509\0\0\0\3two"
                                    "\x18\x5f\x8d\xbd\xc2\x09\x36\xf7\x49\xb1\x9c\x67\x3f\x5e\x06\xde\xf4\x35\x4e\x4e";
#define JAVA_STORE_BYTES (sizeof(java_store) - 1)

/* Returns what keystore_edit() does, and puts a changed store in the place of the old one. */
static int edit_store(struct evbuffer *store, const char *pem) {
        scoped_certificates wanted = { 0 };
        certificates_add(&wanted, pem);
        struct evbuffer *out = evbuffer_new();
        int r = keystore_edit(evbuffer_pullup(store, -1), evbuffer_get_length(store), &wanted, out, NULL);
        if (r > 0) {
                evbuffer_drain(store, SIZE_MAX);
                evbuffer_add_buffer(store, out);
        }
        evbuffer_free(out);
        return r;
}

static void a_java_store_gains_and_loses_only_our_certificates(void **state) {
        struct evbuffer *store = evbuffer_new();
        evbuffer_add(store, java_store, JAVA_STORE_BYTES);
        assert_int_equal(edit_store(store, PEM("YWJj") PEM("ZGVm")), 1);
        assert_int_equal(edit_store(store, PEM("ZGVm") PEM("YWJj")), 0);
        assert_int_equal(edit_store(store, PEM("ZGVm") PEM("Z2hp")), 1);
        assert_true(evbuffer_search(store, "\0\0\0\3ghi", 7, NULL).pos > 0);
        assert_true(evbuffer_search(store, "\0\0\0\3abc", 7, NULL).pos < 0);
        assert_int_equal(edit_store(store, ""), 1);
        assert_int_equal(evbuffer_get_length(store), JAVA_STORE_BYTES);
        assert_memory_equal(evbuffer_pullup(store, -1), java_store, JAVA_STORE_BYTES);
        evbuffer_free(store);
}

static void a_damaged_java_store_is_left_alone(void **state) {
        struct evbuffer *store = evbuffer_new();
        for (size_t i = 0; i < JAVA_STORE_BYTES; i++) {
                evbuffer_add(store, java_store + i, 1);
                assert_int_equal(edit_store(store, ""), i + 1 < JAVA_STORE_BYTES ? -EINVAL : 0);
        }
        for (size_t i = 0; i < JAVA_STORE_BYTES; i++) {
                evbuffer_pullup(store, -1)[i] ^= 0xff;
                assert_int_equal(edit_store(store, PEM("YWJj")), -EINVAL);
                evbuffer_pullup(store, -1)[i] ^= 0xff;
        }
        evbuffer_free(store);
}

static json_t *forge(const char *host, int port, const char *placeholder) {
        return json_pack("{ss si ss ss}", "host", host, "port", port, "username", "oauth2", "placeholder", placeholder);
}

static void the_first_forge_of_a_place_counts(void **state) {
        json_auto_t *forges = json_pack("[oooo]", forge("a.test", 0, "one"), forge("a.test", 443, "two"),
                                        forge("a.test", 8443, "three"), forge("::1", 3000, "four"));
        scoped_free char *text = NULL;
        assert_int_equal(forges_git_settings(forges, &text, NULL), 0);
        assert_non_null(strstr(text, "password=one;"));
        assert_null(strstr(text, "password=two;"));
        assert_non_null(strstr(text, "[credential \"https://a.test:8443\"]"));
        assert_null(strstr(text, "[url \"https://a.test:8443/\"]"));
        assert_non_null(strstr(text, "[url \"https://[::1]:3000/\"]\n\tinsteadOf = git@[::1]:\n"));
}

static void a_forge_that_would_need_quoting_is_refused(void **state) {
        json_auto_t *host = json_pack("[o]", forge("a\"]", 0, "one"));
        json_auto_t *placeholder = json_pack("[o]", forge("a.test", 0, "one; two"));
        char *text;
        assert_int_equal(forges_git_settings(host, &text, NULL), -EINVAL);
        assert_int_equal(forges_git_settings(placeholder, &text, NULL), -EINVAL);
}

static void local_patterns_fit_by_name_or_from_the_top(void **state) {
        static const struct {
                const char *pattern, *path;
                Fit fit;
        } cases[] = {
                { "node_modules", "node_modules", FIT_EXACT },
                { "node_modules/", "a/.b/node_modules", FIT_EXACT },
                { "node_modules", "a/node_modules2", FIT_BELOW },
                { "node_modules", ".git/node_modules", FIT_NONE },
                { "./build", "build", FIT_EXACT },
                { "./build", "a/build", FIT_NONE },
                { "packages/*/dist", "packages/a", FIT_BELOW },
                { "packages/*/dist", "packages/a/dist", FIT_EXACT },
                { "packages/*/dist", "packages/a/b/dist", FIT_NONE },
                { "a/**/**/out", "a/out", FIT_EXACT },
                { "a/**/out", "a/out/c/out", FIT_EXACT },
                { "a/**/out", "b/out", FIT_NONE },
                { "*.egg-info", "src/x.egg-info", FIT_EXACT },
                { "./*", ".venv", FIT_NONE },
                { ".*", ".venv", FIT_EXACT },
                { ".*", ".git", FIT_NONE },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                json_auto_t *patterns = json_pack("[ss]", "./other", cases[i].pattern);
                if (patterns_fit(patterns, cases[i].path) != cases[i].fit)
                        fail_msg("%s against %s", cases[i].pattern, cases[i].path);
        }
}

static void only_the_last_part_of_a_pattern_names_a_folder(void **state) {
        json_auto_t *patterns = json_pack("[ss]", "packages/*/dist/", "*.cache");
        assert_true(patterns_allow_name(patterns, "dist"));
        assert_true(patterns_allow_name(patterns, "a.cache"));
        assert_false(patterns_allow_name(patterns, "packages"));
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
                cmocka_unit_test(the_ring_cuts_a_shared_block_without_changing_it),
                cmocka_unit_test(a_line_replaces_only_those_with_its_key),
                cmocka_unit_test(only_whole_certificates_are_taken_and_each_once),
                cmocka_unit_test(a_bundle_gains_and_loses_only_our_certificates),
                cmocka_unit_test(a_java_store_gains_and_loses_only_our_certificates),
                cmocka_unit_test(a_damaged_java_store_is_left_alone),
                cmocka_unit_test(the_first_forge_of_a_place_counts),
                cmocka_unit_test(a_forge_that_would_need_quoting_is_refused),
                cmocka_unit_test(local_patterns_fit_by_name_or_from_the_top),
                cmocka_unit_test(only_the_last_part_of_a_pattern_names_a_folder),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
