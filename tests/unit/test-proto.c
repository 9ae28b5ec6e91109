/* The small pure parts of proto/: text, units, paths, frames and errors. */
#include <setjmp.h>
#include <string.h>

#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/text.h"
#include "proto/units.h"

#include <cmocka.h>

static void escaping_disarms_text_and_keeps_letters(void **state) {
        static const char *const cases[][2] = {
                { NULL, "" },
                { "naïve 日本 <b>", "naïve 日本 <b>" },
                { "a\nb\r\t\\n", "a\\nb\\r\\t\\\\n" },
                { "\033[2J\a\177", "\\x1b[2J\\x07\\x7f" },
                { "\xc2\x9b", "\\u009b" },
                { "\xe2\x80\x8f\xe2\x80\x8b", "\\u200f\\u200b" },
                { "\xe2\x80\xae\xe2\x80\xac", "\\u202e\\u202c" },
                { "\xf3\xa0\x81\x81", "\\U000e0041" },
                { "\xff\xc0\xaf\xe2\x80", "\\xff\\xc0\\xaf\\xe2\\x80" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *escaped = text_escape(cases[i][0]);
                assert_string_equal(escaped, cases[i][1]);
        }
}

static void only_well_formed_utf8_passes(void **state) {
        assert_true(text_is_utf8("é\xf4\x8f\xbf\xbf"));
        static const char *const bad[] = { "\x80", "\xc1\x81", "\xed\xa0\x80", "\xf4\x90\x80\x80", "a\xe2\x82" };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++)
                assert_false(text_is_utf8(bad[i]));
        char text[] = "é\xff-\xe2\x82";
        text_make_utf8(text);
        assert_string_equal(text, "é?-?\?");
}

static void names_are_plain_and_short(void **state) {
        scoped_free char *name = xasprintf("%0*d", LIMIT_NAME_BYTES + 1, 0);
        assert_false(name_is_valid(name));
        assert_true(name_is_valid(name + 1));
        assert_true(name_is_valid("my-box_1.2"));
        static const char *const bad[] = { "", ".", "-x", "a/b", "a b", "é", "a\n" };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++)
                assert_false(name_is_valid(bad[i]));
        assert_true(env_name_is_valid("_A1"));
        assert_false(env_name_is_valid("1A") || env_name_is_valid("A=B") || env_name_is_valid(""));
}

static void suggestion_is_made_only_for_a_near_word(void **state) {
        static const char *const words[] = { "approve", "attach", "revoke", NULL };
        assert_string_equal(text_suggest("aprove", words), "approve");
        assert_null(text_suggest("banana", words));
}

static void sizes_and_durations_parse_in_their_usual_spellings(void **state) {
        static const struct {
                int (*parse)(const char *text, uint64_t *value, Error *error);
                const char *text;
                uint64_t value;
        } cases[] = {
                { size_parse, "512", 512 },         { size_parse, "4G", 4 * GIB },
                { size_parse, "4 gb", 4 * GIB },    { size_parse, "1.5MiB", 1536 * KIB },
                { duration_parse, "90", 90000 },    { duration_parse, "500ms", 500 },
                { duration_parse, "30m", 1800000 }, { duration_parse, "1.5h", 5400000 },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                uint64_t value;
                assert_int_equal(cases[i].parse(cases[i].text, &value, NULL), 0);
                assert_int_equal(value, cases[i].value);
        }
}

static void nonsense_is_neither_a_size_nor_a_duration(void **state) {
        static const char *const bad[] = { "", "m", "-1", "1.", ".5", "1e3", "4X", "1m1", "99999999999999999999" };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++) {
                uint64_t value = 7;
                assert_int_equal(size_parse(bad[i], &value, NULL), -EINVAL);
                assert_int_equal(duration_parse(bad[i], &value, NULL), -EINVAL);
                assert_int_equal(value, 7);
        }
}

static void quantities_are_shown_in_the_largest_unit(void **state) {
        assert_string_equal(size_format(0).text, "0 B");
        assert_string_equal(size_format(1023).text, "1023 B");
        assert_string_equal(size_format(1536 * MIB).text, "1.5 GiB");
        assert_string_equal(size_format(UINT64_MAX).text, "16777215 TiB");
        assert_string_equal(duration_format(119000).text, "1m");
        assert_string_equal(time_format(951782400042).text, "2000-02-29T00:00:00.042Z");
}

static void paths_are_folded_and_never_climb_above_the_root(void **state) {
        static const char *const cases[][3] = {
                { "/a/b", "c", "/a/b/c" },
                { "/a/b", "../c/./", "/a/c" },
                { "/a", "//x//y/", "/x/y" },
                { "/a", "../../..", "/" },
                { "/", "", "/" },
                { "/a", "...", "/a/..." },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *path = path_absolute(cases[i][0], cases[i][1]);
                assert_string_equal(path, cases[i][2]);
        }
}

static void containment_goes_by_whole_components(void **state) {
        assert_true(path_within("/a", "/a") && path_within("/a/b", "/a") && path_within("/a", "/"));
        assert_false(path_within("/ab", "/a") || path_within("/a", "/a/b"));
}

static void frame_is_given_only_when_it_is_whole(void **state) {
        struct evbuffer *whole = evbuffer_new(), *in = evbuffer_new();
        frame_add(whole, FRAME_OUTPUT, "abc", 3);
        assert_memory_equal(evbuffer_pullup(whole, -1), "\20\0\0\0\3abc", 8);
        uint8_t type;
        size_t size;
        while (evbuffer_get_length(whole) > 0) {
                assert_int_equal(frame_next(in, &type, &size), 0);
                evbuffer_remove_buffer(whole, in, 1);
        }
        assert_int_equal(frame_next(in, &type, &size), 1);
        assert_true(type == FRAME_OUTPUT && size == 3 && evbuffer_get_length(in) == 3);
        evbuffer_free(whole);
        evbuffer_free(in);
}

static void frame_past_the_limit_is_refused_by_its_header(void **state) {
        for (uint32_t length = LIMIT_FRAME_BYTES; length <= LIMIT_FRAME_BYTES + 1; length++) {
                struct evbuffer *in = evbuffer_new();
                uint8_t type, header[] = { 1, 0, (uint8_t)(length >> 16), (uint8_t)(length >> 8), (uint8_t)length };
                size_t size;
                evbuffer_add(in, header, sizeof(header));
                assert_int_equal(frame_next(in, &type, &size), length > LIMIT_FRAME_BYTES ? -EMSGSIZE : 0);
                evbuffer_free(in);
        }
}

static void error_that_is_cut_short_stays_valid_text(void **state) {
        Error error;
        assert_int_equal(error_set(&error, ENOENT, NULL, "%*sé", (int)sizeof(error.message) - 2, ""), -ENOENT);
        assert_true(text_is_utf8(error.message));
}

static void system_refusal_never_reads_as_needing_force(void **state) {
        Error error;
        error_format_errno(&error, EPERM, "cannot open");
        assert_int_equal(error_prefix(&error, "folder %d", 1), -EACCES);
        assert_string_equal(error.message, "folder 1: cannot open: Operation not permitted");
        assert_string_equal(error_kind(error.code), "denied");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(escaping_disarms_text_and_keeps_letters),
                cmocka_unit_test(only_well_formed_utf8_passes),
                cmocka_unit_test(names_are_plain_and_short),
                cmocka_unit_test(suggestion_is_made_only_for_a_near_word),
                cmocka_unit_test(sizes_and_durations_parse_in_their_usual_spellings),
                cmocka_unit_test(nonsense_is_neither_a_size_nor_a_duration),
                cmocka_unit_test(quantities_are_shown_in_the_largest_unit),
                cmocka_unit_test(paths_are_folded_and_never_climb_above_the_root),
                cmocka_unit_test(containment_goes_by_whole_components),
                cmocka_unit_test(frame_is_given_only_when_it_is_whole),
                cmocka_unit_test(frame_past_the_limit_is_refused_by_its_header),
                cmocka_unit_test(error_that_is_cut_short_stays_valid_text),
                cmocka_unit_test(system_refusal_never_reads_as_needing_force),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
