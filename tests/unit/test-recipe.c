/* From a choice to layers and their names, with the toolsets that are shipped. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/core/image/mirrors.h"
#include "daemon/core/image/recipe.h"
#include "daemon/core/image/toolset.h"
#include "daemon/core/rule-list.h"

#define CLAUDE "{'name':'claude','tools':['node'],'install':'npm i c','hosts':['@npm'],'shared':true}"
#define MINE "{'name':'mine','tools':['go'],'install':'go install m','hosts':['m.test'],'shared':false}"

static json_t *toolsets;

static json_t *parse(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return must(json_loads(copy, 0, NULL));
}

static void assert_json(const json_t *value, const char *text) {
        json_auto_t *expected = parse(text);
        scoped_free char *ours = json_dumps(value, JSON_SORT_KEYS), *theirs = json_dumps(expected, JSON_SORT_KEYS);
        assert_non_null(ours);
        assert_string_equal(ours, theirs);
}

static int try_layers(const char *setup_text, const char *agents_text, json_t **layers, Error *error) {
        json_auto_t *setup = parse(setup_text), *agents = parse(agents_text);
        const char *distribution = json_get_string(setup, "distribution");
        return recipe_layers(toolsets, setup, agents, distribution ? distribution : "debian", layers, error);
}

static json_t *layers_of(const char *setup, const char *agents) {
        json_t *layers = NULL;
        Error error;
        assert_int_equal(try_layers(setup, agents, &layers, &error), 0);
        return layers;
}

static json_t *member(const json_t *layers, size_t index, const char *key) {
        return json_object_get(json_array_get(layers, index), key);
}

typedef struct Name {
        char text[IMAGE_NAME_SIZE];
} Name;

static Name name_of(const char *setup, const char *agents, const char *core, uid_t owner) {
        json_auto_t *layers = layers_of(setup, agents);
        Name name;
        snprintf(name.text, sizeof(name.text), "%s", core);
        for (size_t i = 1; i < json_array_size(layers); i++) {
                Name parent = name;
                layer_name(json_array_get(layers, i), parent.text, owner, name.text);
        }
        return name;
}

static bool share_an_image(const char *one, const char *other) {
        return streq(name_of(one, "[]", "core-1", 1).text, name_of(other, "[]", "core-1", 1).text);
}

static void no_choice_is_core(void **state) {
        json_auto_t *layers = layers_of("{'init':'sbx','setup_script':null}", "[{'name':'bare','shared':false}]");
        json_auto_t *core = image_core_contents("debian");
        assert_int_equal(json_array_size(layers), 1);
        assert_true(json_equal(recipe_contents(layers), core));
}

static void a_users_input_reaches_only_the_last_layer(void **state) {
        json_auto_t *layers = layers_of("{'packages':['sl'],'setup_script':'make'}", "[" CLAUDE "," MINE "]");
        assert_int_equal(json_array_size(layers), 4);
        assert_json(member(layers, 1, "hosts"), "['@apt','@npm']");
        assert_json(json_array_get(member(layers, 1, "steps"), 0),
                    "{'name':'packages','packages':['gcc','golang-go','libc6-dev','nodejs']}");
        assert_json(member(layers, 2, "steps"), "[{'name':'claude','script':'npm i c'}]");
        assert_json(member(layers, 3, "hosts"), "['@apt','m.test']");
        assert_json(member(layers, 3, "steps"), "[{'name':'packages','packages':['sl']},"
                                                "{'name':'mine','script':'go install m'},"
                                                "{'name':'the set-up script','script':'make'}]");
        assert_true(json_is_true(member(layers, 2, "shared")) && json_is_false(member(layers, 3, "shared")));

        scoped_free char *summary = contents_summarise(recipe_contents(layers));
        assert_string_equal(summary, "debian, go, node, claude, mine, 1 package, a set-up script");
}

static void the_choice_names_the_image_however_it_is_written(void **state) {
        assert_true(share_an_image("{'tools':['go','node','go']}", "{'tools':['node','go']}"));
        assert_true(share_an_image("{'tools':['node@20']}", "{'tools':['node']}"));
        assert_true(share_an_image("{'init':'systemd'}", "{'tools':['systemd']}"));
        assert_true(share_an_image("{'packages':['sl','bc']}", "{'packages':['bc','sl']}"));
        assert_true(share_an_image("{'setup_script':'\\ufeffa\\r\\nb'}", "{'setup_script':'a\\nb'}"));
        assert_false(share_an_image("{'tools':['node@22']}", "{'tools':['node@24']}"));
        assert_false(share_an_image("{'setup_script':'a'}", "{'setup_script':'b'}"));
}

static void only_a_users_own_layer_depends_on_the_user(void **state) {
        const char *own = "{'packages':['sl']}";
        assert_string_equal(name_of("{}", "[" CLAUDE "]", "core-1", 1).text,
                            name_of("{}", "[" CLAUDE "]", "core-1", 2).text);
        assert_string_not_equal(name_of(own, "[]", "core-1", 1).text, name_of(own, "[]", "core-1", 2).text);
        assert_string_not_equal(name_of(own, "[]", "core-1", 1).text, name_of(own, "[]", "core-2", 1).text);
        assert_string_equal(name_of(own, "[]", "core-1", 1).text, name_of(own, "[]", "core-1.7", 1).text);
}

static void a_users_version_serves_the_agent_that_needs_the_tool(void **state) {
        json_auto_t *layers = layers_of("{'tools':['node@22']}", "[" CLAUDE "]");
        assert_json(json_object_get(recipe_contents(layers), "tools"), "['node@22']");
        assert_int_equal(json_array_size(member(layers, 1, "steps")), 1);
        assert_string_equal(json_get_string(json_array_get(member(layers, 1, "steps"), 0), "version"), "22");
}

static void ubuntu_has_its_own_packages_and_versions(void **state) {
        json_auto_t *layers = layers_of("{'distribution':'ubuntu','tools':['node@18','go@1.24']}", "[]");
        assert_json(json_object_get(recipe_contents(layers), "tools"), "['go@1.24','node']");
        assert_json(json_array_get(member(layers, 1, "steps"), 0),
                    "{'name':'packages','packages':['gcc','libc6-dev','nodejs','npm']}");
}

static void bad_words_are_refused(void **state) {
        static const char *const tools[] = { "",          "@22",          "node@",    "node@22.",
                                             "node@.1",   "node@1.2.3.4", "node@022", "node@12345",
                                             "node@22 x", "node@lts",     "jdk@17.0", "gh@2",
                                             "../node" };
        static const char *const packages[] = { "", "x", "-o", "vim-", "a b", "Vim", "vim=1", "./x.deb", "?installed" };
        Error error;
        for (size_t i = 0; i < N_ELEMENTS(tools) + N_ELEMENTS(packages); i++) {
                json_auto_t *layers = NULL;
                scoped_free char *setup = i < N_ELEMENTS(tools)
                                                  ? xasprintf("{'tools':['%s']}", tools[i])
                                                  : xasprintf("{'packages':['%s']}", packages[i - N_ELEMENTS(tools)]);
                assert_int_equal(try_layers(setup, "[]", &layers, &error), -EINVAL);
        }
        json_decref(layers_of("{'tools':['node@22.0.1','jdk@8','rust@1.80'],'packages':['g++','libpq5.0']}", "[]"));
}

static void every_host_of_a_toolset_is_a_rule(void **state) {
        json_auto_t *layers = layers_of("{'tools':['node@1','python@1','jdk@1','go@1','rust@1']}", "[]");
        const json_t *hosts = member(layers, 1, "hosts");
        assert_true(json_array_size(hosts) > 5);
        for (size_t i = 0; i < json_array_size(hosts); i++) {
                scoped_free char *rule = NULL;
                assert_int_equal(
                        rule_text_parse(&(Config){ 0 }, json_string_value(json_array_get(hosts, i)), &rule, NULL), 0);
        }
}

static void mirrors_become_settings_without_their_passwords(void **state) {
        json_auto_t *mirrors = parse("{'pypi':'http://me:secret@py.test:81/simple/','go':'https://me:secret@go.test'}");
        Config config = { .mirrors = mirrors };
        json_auto_t *files = mirrors_files(&config), *env = mirrors_env(&config);
        assert_true(ends_with(json_get_string(files, "/etc/pip.conf"),
                              "\nindex-url = http://py.test:81/simple\ntrusted-host = py.test:81\n"));
        assert_true(json_is_null(json_object_get(files, "/usr/local/etc/npmrc")));
        assert_json(env, "{'GOPROXY':'https://go.test'}");
}

static int toolsets_setup(void **state) {
        Error error;
        return toolsets_read(TOOLSETS_SOURCE, &toolsets, &error) < 0 ? (print_error("%s\n", error.message), -1) : 0;
}

static int toolsets_teardown(void **state) {
        json_decref(toolsets);
        return 0;
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(no_choice_is_core),
                cmocka_unit_test(a_users_input_reaches_only_the_last_layer),
                cmocka_unit_test(the_choice_names_the_image_however_it_is_written),
                cmocka_unit_test(only_a_users_own_layer_depends_on_the_user),
                cmocka_unit_test(a_users_version_serves_the_agent_that_needs_the_tool),
                cmocka_unit_test(ubuntu_has_its_own_packages_and_versions),
                cmocka_unit_test(bad_words_are_refused),
                cmocka_unit_test(every_host_of_a_toolset_is_a_rule),
                cmocka_unit_test(mirrors_become_settings_without_their_passwords),
        };
        return cmocka_run_group_tests(tests, toolsets_setup, toolsets_teardown);
}
