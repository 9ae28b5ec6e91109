#include <locale.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "client/ui/form.h"
#include "client/ui/page.h"
#include "proto/limits.h"

#define UP "\033[A"
#define LEFT "\033[D"
#define RIGHT "\033[C"
#define ERASE "\025"
#define PASTE(text) "\033[200~" text "\033[201~"

typedef struct Rig {
        Page page;
        Form *form;
        json_t *plan, *expected;
        char *text;
} Rig;

static int setup(void **state) {
        *state = xnew(Rig);
        return setlocale(LC_CTYPE, "C.UTF-8") ? 0 : -1;
}

static int teardown(void **state) {
        Rig *rig = *state;
        page_clear(&rig->page);
        form_free(rig->form);
        json_decref(rig->plan);
        json_decref(rig->expected);
        free(rig->text);
        free(rig);
        return 0;
}

static void append(Rig *rig, const char *first, const char *second, const char *third) {
        scoped_free char *before = rig->text;
        rig->text = xasprintf("%s%s%s%s", before ? before : "", first, second, third);
}

static void check_text(Rig *rig, const char *expected) {
        assert_string_equal(rig->text ? rig->text : "", expected);
        free(ptr_move(&rig->text));
}

static void check_page(Rig *rig, const char *expected) {
        for (size_t i = 0; i < rig->page.count; i++)
                append(rig, rig->page.lines[i].lead, rig->page.lines[i].text, "\n");
        page_clear(&rig->page);
        check_text(rig, expected);
}

static void text_breaks_after_spaces_and_is_indented_beyond_its_heading(void **state) {
        Rig *rig = *state;
        rig->page.width = 14;
        page_add(&rig->page, STYLE_PLAIN, "Has ", "%s", "one two three /a/long/path/x");
        check_page(rig, "Has one two\n      three\n      /a/long/\n      path/x\n");
}

static void every_line_of_a_quote_has_the_margin_and_no_space_is_lost(void **state) {
        Rig *rig = *state;
        rig->page.width = 10;
        page_quote(&rig->page, STYLE_PLAIN, "ok      Yes\n\033[2J");
        check_page(rig, "  | ok    \n  |   Yes\\\n  | n\\x1b[\n  | 2J\n");
}

static void a_wide_character_takes_two_columns(void **state) {
        Rig *rig = *state;
        rig->page.width = 9;
        page_quote(&rig->page, STYLE_PLAIN, "日本語é");
        check_page(rig, "  | 日本\n  | 語é\n");
}

static void what_the_terminal_would_not_show_is_escaped(void **state) {
        Rig *rig = *state;
        rig->page.width = 80;
        page_add(&rig->page, STYLE_PLAIN, "", "%s", "e\u0301\u0302\u0303");
        page_add_said(&rig->page, STYLE_PLAIN, "\\n stays, \033 does not");
        assert_non_null(setlocale(LC_CTYPE, "C"));
        page_add(&rig->page, STYLE_PLAIN, "", "%s", "café \U0001f600");
        check_page(rig, "e\u0301\u0302\\u0303\n\\n stays, \\u001b does not\ncaf\\u00e9 \\U0001f600\n");
}

static void a_long_section_does_not_crowd_out_a_short_one(void **state) {
        size_t given[4];
        lines_share((size_t[]){ 50, 1, 40, 2 }, given, 4, 11);
        assert_memory_equal(given, ((size_t[]){ 4, 1, 4, 2 }), sizeof(given));
        lines_share((size_t[]){ 3, 1, 1, 2 }, given, 4, 11);
        assert_memory_equal(given, ((size_t[]){ 3, 1, 1, 2 }), sizeof(given));
}

static void check_presses(Rig *rig, const char *bytes, const char *expected) {
        static const char *const names[PRESS_REDRAW + 1] = {
                [PRESS_NONE] = "",          [PRESS_TEXT] = "",       [PRESS_PASTED] = "+",
                [PRESS_ENTER] = "<enter>",  [PRESS_UP] = "<up>",     [PRESS_ESCAPE] = "<escape>",
                [PRESS_INTERRUPT] = "<^c>", [PRESS_HOME] = "<home>", [PRESS_BACK_TAB] = "<back>",
        };
        Input input = { 0 };
        for (; *bytes; bytes++) {
                Press press = input_feed(&input, *bytes);
                append(rig, names[press.kind] ? names[press.kind] : "<other>", press.text, "");
        }
        if (input_may_be_escape(&input))
                append(rig, names[input_take_escape(&input).kind], "", "");
        check_text(rig, expected);
}

static void keys_are_known_in_each_spelling(void **state) {
        check_presses(*state, "a" UP "\033OA\033[1~\033[Zé\r", "a<up><up><home><back>é<enter>");
        check_presses(*state, "\033\033", "<escape><escape>");
        check_presses(*state, "\xc3z\xff\x80\x80\x80\x80\x80q", "zq");
}

static void a_terminals_reply_is_no_key(void **state) {
        check_presses(*state, "\033[?62;4;22c\033]11;rgb:aaaa/dddd/eeee\033\\\033P>|name any\033\\\033[0n\033[Maaaq",
                      "q");
}

static void pasted_text_is_no_command(void **state) {
        check_presses(*state, PASTE("\ta\r" UP) "a", "+\t+a+\ra");
        check_presses(*state, "\033[200~a\003a", "+a<^c>a");
}

/* JSON with ' for ". */
static json_t *parse(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote; (quote = strchr(copy, '\''));)
                *quote = '"';
        return must(json_loads(copy, 0, NULL));
}

#define LISTS                                                                                  \
        "'agents': [{'name': 'claude', 'secrets': ['KEY']}],"                                  \
        "'tools': [{'name': 'node', 'pinnable': true}, {'name': 'go'}],"                       \
        "'secrets': [{'name': 'OWN'}, {'name': 'OWN', 'sandbox': 'web'}, {'name': 'SHARED'}, " \
        "{'name': 'OTHERS', 'sandbox': 'other'}]"

static void open_form(Rig *rig, const char *offer_text) {
        json_auto_t *offer = parse(offer_text);
        rig->form = form_new(offer);
}

static void open_new(Rig *rig) {
        open_form(rig, "{" LISTS ", 'workspace': '/work', 'catalogue': {"
                       "'defaults': {'cpus': 4, 'tools': ['go'], 'allow': [{'rule': 'wiki.test', 'lan': true}]},"
                       "'secrets': {'LAB': {'hosts': ['lab.test'], 'lan': true}},"
                       "'profiles': {'web': {'cpus': 8, 'label': 'site', 'tools': ['node@22'], 'secrets': ['LAB'],"
                       "'mounts': [{'path': '/docs'}]}}}}");
}

static void open_existing(Rig *rig) {
        open_form(rig, "{" LISTS ", 'catalogue': {}, 'sandbox': {'name': 'web', 'workspace': '/work', 'cpus': 2,"
                       "'memory_bytes': 1611661312, 'disk_limit_bytes': 21474836480, 'tools': ['node@20', 'gone'],"
                       "'secrets': [{'name': 'OWN'}],"
                       "'grants': [{'path': '/work', 'workspace': true, 'kept': true, 'writable': true},"
                       "{'path': '/docs', 'kept': true}, {'path': '/odd:rw', 'kept': true}, {'path': '/lent'}],"
                       "'rules': [{'rule': 'a.test', 'scope': 'sandbox', 'decision': 'allow', 'methods': ['GET']},"
                       "{'rule': 'all.test', 'scope': 'always', 'decision': 'allow'},"
                       "{'rule': 'no.test', 'scope': 'sandbox', 'decision': 'deny'}]}}");
}

static void type(Rig *rig, Field *field, const char *bytes) {
        assert_non_null(field);
        for (Input input = { 0 }; *bytes; bytes++)
                form_press(rig->form, field, input_feed(&input, *bytes));
}

static void type_in(Rig *rig, const char *key, const char *title, const char *bytes) {
        type(rig, form_field(rig->form, key, title), bytes);
}

static Field *line(const Rig *rig, const char *key, const char *text) {
        for (size_t i = 0; i < rig->form->count; i++)
                if (streq(rig->form->fields[i]->key, key) && streq(rig->form->fields[i]->text, text))
                        return rig->form->fields[i];
        return NULL;
}

static void check_plan(Rig *rig, const char *member, const char *expected) {
        Field *culprit;
        Error error = { 0 };
        json_decref(ptr_move(&rig->plan));
        json_decref(rig->expected);
        rig->expected = parse(expected);
        if (form_plan(rig->form, &rig->plan, &culprit, &error) < 0)
                fail_msg("%s", error.message);
        rig->text = json_dumps(json_object_get(rig->plan, member), 0);
        if (!json_equal(json_object_get(rig->plan, member), rig->expected))
                fail_msg("%s", rig->text);
        free(ptr_move(&rig->text));
}

static void check_refusal(Rig *rig, const char *key, const char *words) {
        Field *culprit = NULL;
        Error error;
        json_decref(ptr_move(&rig->plan));
        assert_true(form_plan(rig->form, &rig->plan, &culprit, &error) < 0);
        assert_string_equal(culprit->key, key);
        assert_non_null(strstr(error.message, words));
}

static void a_field_is_edited_by_whole_characters(void **state) {
        Rig *rig = *state;
        open_existing(rig);
        type_in(rig, "label", NULL, "\177aé日b" LEFT LEFT "\177\033[3~ü" RIGHT RIGHT "c\001" LEFT "0");
        check_plan(rig, "settings", "{'label': '0aübc'}");
}

static void an_untouched_form_changes_nothing(void **state) {
        Rig *rig = *state;
        open_existing(rig);
        check_plan(rig, "settings", "{}");
        check_plan(rig, "values", "[]");
        assert_string_equal(form_field(rig->form, "memory", NULL)->text, "1537M");
        assert_false(form_field(rig->form, "start", NULL)->ticked);
        assert_null(line(rig, "mounts", "/lent:ro"));
        assert_null(line(rig, "allow", "all.test"));
        assert_null(line(rig, "allow", "no.test"));
}

static void an_edit_sends_only_the_difference(void **state) {
        Rig *rig = *state;
        open_existing(rig);
        type_in(rig, "tools", "node", "\1772");
        type_in(rig, "tools", "gone", " ");
        type_in(rig, "secrets", "OWN", " ");
        type_in(rig, "workspace", NULL, ERASE);
        type_in(rig, "memory", NULL, ERASE "2G");
        type(rig, line(rig, "mounts", "/docs:ro"), "\177w");
        type(rig, line(rig, "mounts", "/odd:rw:ro"), ERASE);
        type(rig, line(rig, "mounts", ""), "/a b/../new/");
        type(rig, line(rig, "allow", ""), "@npm");
        check_plan(rig, "settings",
                   "{'tools': ['node@22'], 'remove_tools': ['gone'], 'remove_secrets': ['OWN'], 'no_workspace': true,"
                   "'memory': 2147483648, 'remove_mounts': ['/odd:rw'], 'allow': [{'rule': '@npm'}],"
                   "'mounts': [{'path': '/docs', 'writable': true}, {'path': '/new', 'writable': false}]}");
        assert_true(form_field(rig->form, "start", NULL)->ticked);
}

static void a_default_can_be_left_out(void **state) {
        Rig *rig = *state;
        open_new(rig);
        check_plan(rig, "settings", "{'workspace': '/work'}");
        type_in(rig, "tools", "go", " ");
        type(rig, line(rig, "allow", "wiki.test"), ERASE);
        check_plan(rig, "settings", "{'workspace': '/work', 'remove_tools': ['go'], 'remove_allow': ['wiki.test']}");
}

static void a_profile_fills_in_what_the_user_has_not(void **state) {
        Rig *rig = *state;
        open_new(rig);
        type_in(rig, "label", NULL, "mine");
        type_in(rig, "profile", NULL, RIGHT);
        assert_string_equal(form_field(rig->form, "label", NULL)->text, "mine");
        assert_string_equal(form_field(rig->form, "cpus", NULL)->text, "8");
        assert_string_equal(form_field(rig->form, "tools", "node")->text, "22");
        assert_non_null(line(rig, "mounts", "/docs:ro"));
        check_refusal(rig, "secrets", "LAB: it has no value");

        type_in(rig, "profile", NULL, RIGHT);
        assert_null(line(rig, "mounts", "/docs:ro"));
        assert_false(form_field(rig->form, "tools", "node")->ticked);
        check_plan(rig, "settings", "{'workspace': '/work', 'label': 'mine'}");
}

static void a_value_gets_the_catalogues_hosts(void **state) {
        Rig *rig = *state;
        open_new(rig);
        type_in(rig, "secrets", "LAB", PASTE(" to ken\r"));
        check_plan(rig, "values", "[{'name': 'LAB', 'value': 'to ken', 'hosts': ['lab.test'], 'lan': true}]");
        check_plan(rig, "settings", "{'workspace': '/work', 'secrets': ['LAB']}");
        type_in(rig, "secrets", "LAB", " ");
        check_plan(rig, "values", "[]");
}

static void a_value_goes_where_the_sandboxs_present_one_is(void **state) {
        Rig *rig = *state;
        open_existing(rig);
        type_in(rig, "secrets", "OWN", "1");
        type_in(rig, "secrets", "SHARED", "2");
        check_plan(rig, "values",
                   "[{'name': 'OWN', 'value': '1', 'sandbox': 'web'}, {'name': 'SHARED', 'value': '2'}]");
        assert_false(form_asks(rig->form, form_field(rig->form, "secrets", "OTHERS")));
}

static void an_agents_secret_counts_only_with_that_agent(void **state) {
        Rig *rig = *state;
        open_new(rig);
        type_in(rig, "agents", "claude", " ");
        type_in(rig, "secrets", "KEY", "k");
        check_plan(rig, "values", "[{'name': 'KEY', 'value': 'k'}]");
        type_in(rig, "agents", "claude", " ");
        check_plan(rig, "values", "[]");
}

static void a_bad_value_names_its_field(void **state) {
        static const char *const cases[][3] = {
                { "name", "a b", "Name: 'a b' is not a name" },
                { "cpus", "-1", "whole number" },
                { "memory", "lots", "not a size" },
                { "disk", "4096", "too small" },
                { "mounts", ":rw", "a path is empty" },
                { "allow", "a b", "a b" },
        };
        Rig *rig = *state;
        open_new(rig);
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                type_in(rig, cases[i][0], NULL, ERASE);
                type_in(rig, cases[i][0], NULL, cases[i][1]);
                check_refusal(rig, cases[i][0], cases[i][2]);
                type_in(rig, cases[i][0], NULL, ERASE);
        }
}

static void a_value_that_was_cut_is_not_saved(void **state) {
        Rig *rig = *state;
        open_new(rig);
        Field *field = form_field(rig->form, "secrets", "LAB");
        rig->text = memset(xcalloc(LIMIT_DASHBOARD_FIELD_BYTES, 1), 'x', LIMIT_DASHBOARD_FIELD_BYTES - 1);
        field_set_text(field, rig->text);
        free(ptr_move(&rig->text));
        type(rig, field, "x");
        check_plan(rig, "settings", "{'workspace': '/work', 'secrets': ['LAB']}");
        type(rig, field, "x\177");
        check_refusal(rig, "secrets", "longer than");
        type(rig, field, ERASE "x");
        check_plan(rig, "settings", "{'workspace': '/work', 'secrets': ['LAB']}");
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        const struct CMUnitTest tests[] = {
                TEST(text_breaks_after_spaces_and_is_indented_beyond_its_heading),
                TEST(every_line_of_a_quote_has_the_margin_and_no_space_is_lost),
                TEST(a_wide_character_takes_two_columns),
                TEST(what_the_terminal_would_not_show_is_escaped),
                TEST(a_long_section_does_not_crowd_out_a_short_one),
                TEST(keys_are_known_in_each_spelling),
                TEST(a_terminals_reply_is_no_key),
                TEST(pasted_text_is_no_command),
                TEST(a_field_is_edited_by_whole_characters),
                TEST(an_untouched_form_changes_nothing),
                TEST(an_edit_sends_only_the_difference),
                TEST(a_default_can_be_left_out),
                TEST(a_profile_fills_in_what_the_user_has_not),
                TEST(a_value_gets_the_catalogues_hosts),
                TEST(a_value_goes_where_the_sandboxs_present_one_is),
                TEST(an_agents_secret_counts_only_with_that_agent),
                TEST(a_bad_value_names_its_field),
                TEST(a_value_that_was_cut_is_not_saved),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
