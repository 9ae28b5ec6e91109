#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/core/agent/agent.h"
#include "daemon/core/agent/definition.h"
#include "daemon/core/agent/pin.h"

static Config config;
static json_t *kept;
static Error error;

/* Released by the teardown. */
static json_t *keep(json_t *value) {
        json_array_append_new(kept, value);
        return value;
}

static json_t *parse(const char *text) {
        scoped_free char *json = xstrdup(text);
        for (char *quote = json; (quote = strchr(quote, '\''));)
                *quote = '"';
        return keep(must(json_loads(json, JSON_DECODE_ANY, NULL)));
}

#define assert_json(value, text) assert_true(json_equal(value, parse(text)))

static int set_up(void **state) {
        kept = json_array();
        config = (Config){ .agents = parse("{'zed': {'command': ['zed'], 'install': 'get zed', 'tools': ['node'],"
                                           "  'secrets': {'KEY': ['api.zed.test'], 'TOKEN': ['*.login.test:8443']},"
                                           "  'gateway_env': ['ZED_URL']},"
                                           " 'abe': {'command': ['abe'], 'secrets': {'OTHER': ['abe.test']}}}") };
        return 0;
}

static int tear_down(void **state) {
        json_decref(kept);
        return 0;
}

static int get(const char *name, const json_t *own) {
        json_auto_t *definition = NULL;
        return definition_get(&config, name, own, &definition, &error);
}

static void an_own_definition_replaces_only_the_keys_that_it_has(void **state) {
        const json_t *merged = keep(definition_resolve(&config, "zed", parse("{'command': ['z'], 'tools': null}")));
        assert_json(json_object_get(merged, "command"), "['z']");
        assert_json(json_object_get(merged, "tools"), "['node']");
        assert_json(json_object_get(json_object_get(config.agents, "zed"), "command"), "['zed']");
}

static void a_bad_definition_is_refused_with_its_key(void **state) {
        static const char *const cases[][2] = {
                { "{}", "no command" },
                { "7", "definition of new" },
                { "{'command': ['x'], 'comand': []}", "comand" },
                { "{'command': ['x'], 'hosts': ['a b']}", "hosts" },
                { "{'command': ['x'], 'install_hosts': ['@nothing']}", "install_hosts" },
                { "{'command': ['x'], 'secrets': {'A-B': ['a.test']}}", "A-B" },
                { "{'command': ['x'], 'secrets': {'A': []}}", "secrets" },
                { "{'command': ['x'], 'secrets': {'A': ['@npm']}}", "secrets" },
                { "{'command': ['x'], 'gateway_env': ['A=B']}", "gateway_env" },
        };
        assert_int_equal(get("new", parse("{'command': ['x'], 'hosts': ['@npm']}")), 0);
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                assert_int_equal(get("new", parse(cases[i][0])), -EINVAL);
                assert_non_null(strstr(error.message, cases[i][1]));
        }
}

static void a_definition_has_a_size_limit(void **state) {
        int room = LIMIT_AGENT_DEFINITION_BYTES - (int)strlen("{'install':''}");
        assert_int_equal(get("zed", keep(json_pack("{so}", "install", json_sprintf("%*s", room, "")))), 0);
        assert_int_equal(get("zed", keep(json_pack("{so}", "install", json_sprintf("%*s", room + 1, "")))), -EDQUOT);
}

static bool zed_is_shared(const char *own) {
        const json_t *setup =
                keep(json_pack("{s[ss] s{sO}}", "agents", "zed", "abe", "agent_definitions", "zed", parse(own)));
        const json_t *second = json_array_get(keep(agents_install_steps_of(&config, setup)), 1);
        assert_string_equal(json_get_string(second, "name"), "zed");
        return json_get_bool(second, "shared");
}

static void an_install_step_is_shared_only_if_the_user_had_no_say_in_it(void **state) {
        assert_true(zed_is_shared("{'command': ['other'], 'env': {'A': 'b'}}"));
        assert_false(zed_is_shared("{'install': 'get more'}"));
        assert_false(zed_is_shared("{'tools': ['go']}"));
        assert_false(zed_is_shared("{'install_hosts': ['mine.test']}"));
}

static void a_pin_takes_over_the_secrets_hosts_and_variables_of_its_agent_alone(void **state) {
        config.gateways = parse("{'zed': 'https://gate.test:8443/zed'}");
        assert_json(keep(pin_secret_hosts(&config, "TOKEN")), "['gate.test:8443']");
        assert_null(pin_secret_hosts(&config, "OTHER"));
        assert_json(keep(pin_denied_hosts(&config)), "['api.zed.test', '*.login.test:8443']");

        const json_t *setup = parse("{'agents': ['zed'], 'agent_definitions': {'zed': {'gateway_env': []}}}");
        assert_json(keep(agents_pinned_env(&config, setup)), "{'ZED_URL': 'https://gate.test:8443/zed'}");
        assert_int_equal(agents_check(&config, setup, &error), 0);
        assert_int_equal(get("zed", parse("{}")), -EACCES);
        assert_int_equal(get("abe", parse("{}")), 0);
        assert_int_equal(pin_check(&config, "zed", "https://gate.test", &error), 0);
        assert_int_equal(pin_check(&config, "abe", "https://a.login.test", &error), -EINVAL);
}

static const json_t *merge(const json_t *old, SetupChange change) {
        json_t *merged = NULL;
        return sandbox_setup_merge(old, &change, &merged, &error) < 0 ? NULL : keep(merged);
}

static void a_tool_takes_the_place_of_its_other_versions(void **state) {
        const json_t *old = parse("{'tools': ['node@20', 'go']}");
        assert_json(json_object_get(merge(old, (SetupChange){ .tools = parse("['node@22', 'no', 'go']") }), "tools"),
                    "['node@22', 'go', 'no']");
        assert_json(json_object_get(merge(old, (SetupChange){ .remove_tools = parse("['node']") }), "tools"), "['go']");
        assert_null(merge(old, (SetupChange){ .remove_tools = parse("['rust']") }));
        assert_json(old, "{'tools': ['node@20', 'go']}");
}

static void a_sandbox_has_a_limit_on_agents(void **state) {
        json_t *agents = keep(json_array());
        for (int i = 0; i < LIMIT_SANDBOX_AGENTS; i++)
                json_array_append_new(agents, json_sprintf("a%d", i));
        const json_t *full = merge(NULL, (SetupChange){ .agents = agents });
        assert_non_null(merge(full, (SetupChange){ .agents = parse("['a0']") }));
        assert_null(merge(full, (SetupChange){ .agents = parse("['b']") }));
        assert_int_equal(error.code, EDQUOT);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(an_own_definition_replaces_only_the_keys_that_it_has),
                TEST(a_bad_definition_is_refused_with_its_key),
                TEST(a_definition_has_a_size_limit),
                TEST(an_install_step_is_shared_only_if_the_user_had_no_say_in_it),
                TEST(a_pin_takes_over_the_secrets_hosts_and_variables_of_its_agent_alone),
                TEST(a_tool_takes_the_place_of_its_other_versions),
                TEST(a_sandbox_has_a_limit_on_agents),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
