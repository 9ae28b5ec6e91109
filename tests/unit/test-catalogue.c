#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "client/catalogue/catalogue-file.h"
#include "client/catalogue/profile.h"

static int set_home(void **state) {
        return setenv("HOME", "/home/me", 1);
}

/* JSON is written with single quotes here. */
static json_t *json_of(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return must(json_loads(copy, 0, NULL));
}

static void assert_json(const json_t *value, const char *expected) {
        json_auto_t *copy = json_deep_copy(value), *wanted = json_of(expected);
        json_object_del(copy, PROFILE_ORIGINS);
        scoped_free char *got = json_dumps(copy, JSON_SORT_KEYS), *text = json_dumps(wanted, JSON_SORT_KEYS);
        assert_string_equal(got, text);
}

static json_t *profile_of(const char *text) {
        json_t *profile = NULL;
        Error error = { 0 };
        profile_parse("f", text, strlen(text), "/work/app", &profile, &error);
        assert_string_equal(error.message, "");
        return profile;
}

static void assert_reads_as(const char *text, const char *expected) {
        json_auto_t *profile = profile_of(text);
        assert_json(profile, expected);
}

static void every_spelling_of_a_file_means_the_same(void **state) {
        static const char *const spellings[] = {
                "memory: 4G\ntools: [node]\nsetup_script: |\n  a\n  b\n",
                "memory: 4GiB\r\ntools: [node]\r\nsetup_script: |\r\n  a\r\n  b\r\n",
                "\xef\xbb\xbfmemory: 4096m\ntools:\n- node\nsetup_script: \"a\\nb\\n\"",
                "---\nmemory: '4 GB' # plenty\ntools: node\nask:\nsetup_script: |\n  a\n  b\n",
        };
        for (size_t i = 0; i < N_ELEMENTS(spellings); i++)
                assert_reads_as(spellings[i], "{'memory': 4294967296, 'tools': ['node'], 'setup_script': 'a\\nb\\n'}");
        assert_reads_as("# nothing yet\n", "{}");
}

static void a_rule_or_a_mount_is_a_word_or_an_object(void **state) {
        assert_reads_as("allow: ['@npm', {rule: 'wiki.test:443', lan: yes, methods: GET}]",
                        "{'allow': [{'rule': '@npm'}, {'rule': 'wiki.test:443', 'lan': true, 'methods': ['GET']}]}");
        assert_reads_as("allow: a.test", "{'allow': [{'rule': 'a.test'}]}");
        assert_reads_as("mounts: [../lib, '~/specs:rw', '/a:ro', {path: '/b:rw', writable: false}]",
                        "{'mounts': [{'path': '/work/lib', 'writable': false},"
                        " {'path': '/home/me/specs', 'writable': true}, {'path': '/a', 'writable': false},"
                        " {'path': '/b:rw', 'writable': false}]}");
}

static void a_catalogue_gives_all_its_parts(void **state) {
        const char *text = "defaults: {cpus: 4}\n"
                           "secrets: {LAB: {hosts: lab.test, lan: true}}\n"
                           "profiles: {web: {caches: npm}}\n"
                           "agents: {mine: {command: [sleep, 1], env: {N: 2}}}\n"
                           "dotfiles: [~/.vimrc, .config//nvim/]\n";
        json_auto_t *catalogue = NULL, *settings = json_object();
        Error error;
        assert_int_equal(catalogue_parse("f", text, strlen(text), &catalogue, &error), 0);
        assert_json(json_object_get(catalogue, "defaults"), "{'cpus': 4}");
        assert_json(json_object_get(catalogue, "secrets"), "{'LAB': {'hosts': ['lab.test'], 'lan': true}}");
        assert_json(json_object_get(catalogue, "agents"), "{'mine': {'command': ['sleep', '1'], 'env': {'N': '2'}}}");
        assert_json(json_object_get(catalogue, "dotfiles"), "['.vimrc', '.config/nvim']");

        assert_int_equal(catalogue_add_profile(catalogue, "wbe", settings, &error), -ENOENT);
        assert_string_equal(error.hint, "Did you mean web?");
        assert_int_equal(catalogue_add_profile(catalogue, "web", settings, &error), 0);
        assert_json(settings, "{'caches': ['npm']}");
}

static void a_fault_is_named_with_its_line(void **state) {
        static const struct {
                const char *text, *start, *hint;
        } faults[] = {
                { "\nprofile: {}", "f:2: profile: unknown field", "'profiles'" },
                { "defaults:\r\n  cpus: 2\r\n  memroy: 4G", "f:3: defaults.memroy: unknown field", "'memory'" },
                { "defaults:\n  memory: lots", "f:2: defaults.memory: 'lots' is not a size", "4G" },
                { "defaults:\n  memory: 4096", "f:2: defaults.memory: '4096' has no unit", "4G" },
                { "defaults:\n  env:\n    A:", "f:3: defaults.env.A: expected text", "Give it a value" },
                { "defaults:\n  workspace: /", "f:2: defaults.workspace: unknown field", "" },
                { "defaults:\n  force: true", "f:2: defaults.force: unknown field", "" },
                { "defaults:\n  caches:\n  - go\n  - nmp", "f:4: defaults.caches[1]: unknown value", "'npm'" },
                { "defaults:\n  allow:\n  - a.test\n  - https://b.test", "f:4: defaults.allow[1]: ", "" },
                { "defaults:\n  allow: [@npm]", "f:2: ", "quotes" },
                { "defaults:\n  allow: [{rule: a.test, lna: true}]", "f:2: defaults.allow[0].lna: unknown", "'lan'" },
                { "defaults:\n  mounts: [specs]", "f:2: defaults.mounts[0]: 'specs' is not an absolute", "~/" },
                { "defaults:\n  secrets: [A=b]", "f:2: defaults.secrets[0]: this is not the name", "secret set" },
                { "profiles:\n  a b: {}", "f:2: profiles.a b: this is not a valid name", "letters" },
                { "secrets:\n  A:\n    value: x", "f:3: secrets.A.value: unknown field", "hosts" },
                { "secrets:\n  A:\n    hosts: ['@npm']", "f:3: secrets.A.hosts[0]: ", "" },
                { "agents:\n  a:\n    comand: [x]", "f:3: agents.a.comand: unknown field", "'command'" },
                { "agents:\n  a:\n    hosts: [a b]", "f:3: agents.a.hosts[0]: ", "" },
                { "dotfiles:\n- .vimrc\n- ../you/.vimrc", "f:3: dotfiles[1]: this is not a path below", ".vimrc" },
                { "dotfiles: /etc/passwd", "f:1: dotfiles[0]: this is not a path below", ".vimrc" },
                { "dotfiles: [.]", "f:1: dotfiles[0]: this is not a path below", ".vimrc" },
        };
        for (size_t i = 0; i < N_ELEMENTS(faults); i++) {
                json_auto_t *catalogue = NULL;
                Error error = { 0 };
                int r = catalogue_parse("f", faults[i].text, strlen(faults[i].text), &catalogue, &error);
                if (r != -EINVAL || !starts_with(error.message, faults[i].start) || !strstr(error.hint, faults[i].hint))
                        fail_msg("%s gave: %s (%s)", faults[i].text, error.message, error.hint);
        }
}

static void lists_add_up_and_other_values_replace(void **state) {
        json_auto_t *settings =
                profile_of("{cpus: 2, ask: true, tools: [node@20, go], env: {A: 1, B: 2}, mounts: [/a]}");
        json_auto_t *more = profile_of("{ask: false, tools: [node@22, go], env: {B: 3}, mounts: ['/a:rw']}");
        profile_merge(settings, more);
        assert_json(settings, "{'cpus': 2, 'ask': false, 'tools': ['node@22', 'go'], 'env': {'A': '1', 'B': '3'},"
                              " 'mounts': [{'path': '/a', 'writable': true}]}");
        assert_json(json_object_get(more, "env"), "{'B': '3'}");
}

static void a_removal_takes_out_what_was_below_it(void **state) {
        json_auto_t *settings = profile_of("{tools: [node@20, go], env: {A: 1}, allow: [a.test, b.test]}");
        json_auto_t *more = json_of("{'remove_tools': ['node'], 'remove_env': ['A'], 'remove_allow': ['a.test']}");
        profile_merge(settings, more);
        assert_json(json_object_get(settings, "tools"), "['go']");
        assert_json(json_object_get(settings, "env"), "{}");
        assert_json(json_object_get(settings, "allow"), "[{'rule': 'b.test'}]");
}

static void what_a_file_drops_is_withdrawn(void **state) {
        json_auto_t *before =
                profile_of("{allow: [a.test, {rule: b.test, lan: true}, c.test], env: {A: 1, B: 1}, setup_script: x}");
        json_auto_t *after = profile_of("{allow: [b.test, c.test], env: {B: 2}}");
        json_auto_t *withdrawal = profile_withdrawal(before, after), *nothing = profile_withdrawal(NULL, after);
        assert_json(withdrawal, "{'remove_allow': ['a.test', 'b.test'], 'remove_env': ['A'], 'setup_script': ''}");
        assert_json(nothing, "{}");
}

static void a_refused_value_is_traced_to_the_file_only_if_it_came_from_there(void **state) {
        json_auto_t *settings = profile_of("cpus: 900\nmemory: 1G\ntools: [nod@2, gh@1]\nmounts: /a\ninit: sbx");
        json_auto_t *typed = json_of("{'memory': 1}");
        profile_merge(settings, typed);
        static const char *const cases[][2] = {
                { "900 CPUs requested", "f:1: cpus: " },
                { "memory: must be at least 256 MiB", "" },
                { "there is no toolset 'nod'", "f:3: tools[0]: " },
                { "the toolset gh comes only in one version", "f:3: tools[1]: " },
                { "cannot open /a: No such file", "f:4: mounts[0]: " },
                { "cannot open /a/cpus: No such file", "" },
                { "the definition of x: it has no command", "" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                Error error;
                error_format(&error, EINVAL, NULL, "%s", cases[i][0]);
                profile_blame(settings, &error);
                scoped_free char *expected = xasprintf("%s%s", cases[i][1], cases[i][0]);
                assert_string_equal(error.message, expected);
        }
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_spelling_of_a_file_means_the_same),
                cmocka_unit_test(a_rule_or_a_mount_is_a_word_or_an_object),
                cmocka_unit_test(a_catalogue_gives_all_its_parts),
                cmocka_unit_test(a_fault_is_named_with_its_line),
                cmocka_unit_test(lists_add_up_and_other_values_replace),
                cmocka_unit_test(a_removal_takes_out_what_was_below_it),
                cmocka_unit_test(what_a_file_drops_is_withdrawn),
                cmocka_unit_test(a_refused_value_is_traced_to_the_file_only_if_it_came_from_there),
        };
        return cmocka_run_group_tests(tests, set_home, NULL);
}
