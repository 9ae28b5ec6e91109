/* Reading agents' settings for `sbxctl mcp import`. */
#include <setjmp.h>
#include <string.h>

#include "client/mcp/entry.h"
#include "client/mcp/toml.h"
#include "proto/limits.h"

#include <cmocka.h>

static Error error;
static json_t *made, *wanted;

static int tear_down(void **state) {
        json_decref(ptr_move(&made));
        json_decref(ptr_move(&wanted));
        return 0;
}

/* With ` for ". */
static json_t *json(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *c = copy; (c = strchr(c, '`'));)
                *c = '"';
        return must(json_loads(copy, 0, NULL));
}

static void assert_made(const char *text) {
        wanted = json(text);
        if (!json_equal(made, wanted))
                fail_msg("made %s", json_dumps(made, 0));
        tear_down(NULL);
}

static void toml_has_tables_in_every_spelling(void **state) {
        assert_int_equal(toml_parse("# top\r\non = true # why\r\n[a.\"b.c\"]\nd . e = 1_000\nf = {g = [], 'h' = {}}\n"
                                    "[a]\nlist = [\n  'x', # one\n  [false],\n]\nwhen = 1979-05-27 07:32:00Z \n"
                                    "[[t]]\nn = 1\n[[t]]\n[t.u]\nn = -inf",
                                    &made, &error),
                         0);
        assert_made("{`on`:true,`a`:{`b.c`:{`d`:{`e`:`1_000`},`f`:{`g`:[],`h`:{}}},`list`:[`x`,[false]],"
                    "`when`:`1979-05-27 07:32:00Z`},`t`:[{`n`:`1`},{`u`:{`n`:`-inf`}}]}");
}

static void toml_has_four_kinds_of_string(void **state) {
        assert_int_equal(
                toml_parse("a = \"\\\"\\t#\\u00e9\\U0001F600\"\nb = 'c:\\n'\nc = \"\"\"\none \\\n  two\"\"\"\"\n"
                           "d = '''\n'x'\n'''\ne = \"\"",
                           &made, &error),
                0);
        assert_made("{`a`:`\\`\\t#\\u00e9\\ud83d\\ude00`,`b`:`c:\\\\n`,`c`:`one two\\``,`d`:`'x'\\n`,`e`:``}");
}

static void bad_toml_names_its_line_and_quotes_nothing(void **state) {
        static const char *const lines[] = { "b",
                                             "b =",
                                             "b = hunter2",
                                             "b = \"hunter2",
                                             "b = \"\\",
                                             "b = '''x",
                                             "b = \"\\u00\"",
                                             "b = \"\\u0000\"",
                                             "b = \"\\ud800\"",
                                             "b = [1,",
                                             "b = {c = 1",
                                             "b = 1 'x'",
                                             "a = 2",
                                             "a.b = 2",
                                             "[a]",
                                             "[[a]]",
                                             "[b",
                                             "[]" };
        for (size_t i = 0; i < N_ELEMENTS(lines); i++) {
                scoped_free char *text = xasprintf("a = 1\n%s", lines[i]);
                assert_int_equal(toml_parse(text, &made, &error), -EINVAL);
                assert_string_equal(error.message, "line 2 is not valid TOML");
        }
}

static int toml_nested(size_t depth) {
        char text[4 * LIMIT_SETTINGS_DEPTH] = "a=";
        memset(text + 2, '[', depth);
        memset(text + 2 + depth, ']', depth);
        return toml_parse(text, &made, &error);
}

static void toml_is_nested_within_the_limit(void **state) {
        assert_int_equal(toml_nested(LIMIT_SETTINGS_DEPTH + 1), -EINVAL);
        assert_int_equal(toml_nested(LIMIT_SETTINGS_DEPTH), 0);
}

static int convert(Dialect dialect, const char *text) {
        json_auto_t *entry = json(text);
        return entry_convert(entry, dialect, &made, &error);
}

static void each_agent_names_variables_its_own_way(void **state) {
        static const char *const words[] = { [DIALECT_CLAUDE] = "v d $SET $UNSET {env:SET} ${",
                                             [DIALECT_CODEX] = "${SET} ${UNSET:-d} $SET $UNSET {env:SET} ${",
                                             [DIALECT_GEMINI] = "v d v $UNSET {env:SET} ${",
                                             [DIALECT_OPENCODE] = "${SET} ${UNSET:-d} $SET $UNSET v ${" };
        for (Dialect dialect = 0; dialect < N_ELEMENTS(words); dialect++) {
                assert_int_equal(convert(dialect, "{`command`:`${SET} ${UNSET:-d} $SET $UNSET {env:SET} ${`}"), 0);
                assert_string_equal(json_string_value(json_array_get(json_object_get(made, "command"), 0)),
                                    words[dialect]);
                tear_down(NULL);
        }
}

static void commands_and_headers_carry_over(void **state) {
        assert_int_equal(convert(DIALECT_OPENCODE, "{`type`:`local`,`command`:[`a`,`b`],`environment`:{`PORT`:80}}"),
                         0);
        assert_made("{`command`:[`a`,`b`],`env`:{`PORT`:`80`}}");
        assert_int_equal(convert(DIALECT_CODEX, "{`command`:`a`,`args`:[`b`],`env_vars`:[`SET`,`UNSET`]}"), 0);
        assert_made("{`command`:[`a`,`b`],`env`:{`SET`:`v`}}");
        assert_int_equal(convert(DIALECT_CODEX, "{`url`:`u`,`bearer_token_env_var`:`SET`,`http_headers`:{`A`:`a`},"
                                                "`env_http_headers`:{`B`:`SET`,`C`:`UNSET`}}"),
                         0);
        assert_made("{`url`:`u`,`headers`:{`A`:`a`,`B`:`v`,`Authorization`:`Bearer v`}}");
}

static void excluded_tools_are_denied_and_trust_is_dropped(void **state) {
        assert_int_equal(convert(DIALECT_GEMINI, "{`httpUrl`:`u`,`trust`:true,`excludeTools`:[`b`]}"), 0);
        assert_made("{`url`:`u`,`headers`:{},`deny`:[`b`]}");
}

static void what_would_not_work_is_refused(void **state) {
        assert_int_equal(convert(DIALECT_CLAUDE, "{`url`:`u`,`headers`:{`A`:`${UNSET}`}}"), -ENOENT);
        assert_int_equal(convert(DIALECT_CLAUDE, "{`type`:`sse`,`url`:`u`}"), -EOPNOTSUPP);
        assert_int_equal(convert(DIALECT_CLAUDE, "{`command`:`bin/a`}"), -EOPNOTSUPP);
        assert_int_equal(convert(DIALECT_CLAUDE, "{`command`:`a`,`args`:[`./b`]}"), -EOPNOTSUPP);
        assert_int_equal(convert(DIALECT_GEMINI, "{`command`:`a`,`cwd`:`/b`}"), -EOPNOTSUPP);
        assert_int_equal(convert(DIALECT_OPENCODE, "{`url`:`u`,`headers`:{`A`:`{file:a}`}}"), -EOPNOTSUPP);
        assert_int_equal(convert(DIALECT_CLAUDE, "{`command`:`a`,`args`:[{}]}"), -EINVAL);
        assert_int_equal(convert(DIALECT_CLAUDE, "{`args`:[`a`]}"), -EINVAL);
        assert_int_equal(convert(DIALECT_CLAUDE, "[]"), -EINVAL);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void) {
        setenv("SET", "v", true);
        unsetenv("UNSET");
        const struct CMUnitTest tests[] = {
                TEST(toml_has_tables_in_every_spelling),
                TEST(toml_has_four_kinds_of_string),
                TEST(bad_toml_names_its_line_and_quotes_nothing),
                TEST(toml_is_nested_within_the_limit),
                TEST(each_agent_names_variables_its_own_way),
                TEST(commands_and_headers_carry_over),
                TEST(excluded_tools_are_denied_and_trust_is_dropped),
                TEST(what_would_not_work_is_refused),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
