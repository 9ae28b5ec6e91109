/* The pure parts of the MCP gateway. JSON is written here with ' for ". */
#include <setjmp.h>
#include <string.h>

#include "daemon/core/tool/arguments.h"
#include "daemon/core/tool/definition.h"
#include "daemon/core/tool/offer.h"
#include "daemon/core/tool/policy.h"
#include "proto/limits.h"

#include <cmocka.h>

static json_t *made;
static Error error;

static json_t *keep(json_t *value) {
        json_array_append_new(made, value);
        return value;
}

static json_t *J(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return keep(must(json_loads(copy, 0, NULL)));
}

static void assert_json(json_t *value, const char *wanted) {
        if (!json_equal(keep(value), J(wanted)))
                fail_msg("%s is not %s", json_dumps(value, 0), wanted);
}

static void a_tool_that_no_list_matches_is_asked_about(void **state) {
        assert_int_equal(tool_judge(NULL, NULL, "echo"), TOOL_ASK);
        assert_int_equal(tool_judge(J("{'allow':['echo']}"), NULL, "echo"), TOOL_ALLOW);
        assert_int_equal(tool_judge(J("{'allow':['echo']}"), NULL, "echo2"), TOOL_ASK);
        assert_int_equal(tool_judge(J("{'allow':['echo']}"), NULL, "Echo"), TOOL_ASK);
}

static void a_denial_wins_at_either_level_and_in_any_case(void **state) {
        assert_int_equal(tool_judge(J("{'deny':['get-*']}"), J("{'allow':['get-env']}"), "get-env"), TOOL_DENY);
        assert_int_equal(tool_judge(J("{'allow':['get-env']}"), J("{'deny':['*']}"), "get-env"), TOOL_DENY);
        assert_int_equal(tool_judge(J("{'allow':['*'],'deny':['rm']}"), NULL, "RM"), TOOL_DENY);
        assert_int_equal(tool_judge(J("{'allow':['*'],'deny':['rm']}"), NULL, "rmdir"), TOOL_ALLOW);
}

static void the_closer_match_decides_and_the_sandbox_comes_first(void **state) {
        json_t *policy = J("{'allow':['repository_*','delete_draft'],'ask':['*','*delete*']}");
        assert_int_equal(tool_judge(policy, NULL, "repository_read"), TOOL_ALLOW);
        assert_int_equal(tool_judge(policy, NULL, "repository_delete"), TOOL_ASK);
        assert_int_equal(tool_judge(policy, NULL, "delete_draft"), TOOL_ALLOW);
        assert_int_equal(tool_judge(policy, J("{'ask':['*']}"), "delete_draft"), TOOL_ASK);
        assert_int_equal(tool_judge(policy, J("{'allow':['*']}"), "repository_delete"), TOOL_ALLOW);
        assert_int_equal(tool_judge(policy, J("{'ask':['other']}"), "delete_draft"), TOOL_ALLOW);
}

static void a_change_moves_patterns_and_refuses_bad_ones(void **state) {
        json_t *changed = NULL, *full = J("{'allow':[]}");
        assert_int_equal(tool_policy_change(J("{'allow':['a','b']}"), J("{'deny':['a','a']}"), &changed, &error), 0);
        assert_json(changed, "{'allow':['b'],'deny':['a'],'ask':[]}");
        assert_int_equal(tool_policy_change(NULL, J("{'allow':['a'],'deny':['a']}"), &changed, &error), -EINVAL);
        assert_int_equal(tool_policy_change(NULL, J("{'deny':['a,b']}"), &changed, &error), -EINVAL);

        for (int i = 0; i < LIMIT_TOOL_PATTERNS; i++)
                json_array_append_new(json_object_get(full, "allow"), json_sprintf("t%d", i));
        assert_int_equal(tool_policy_change(full, J("{'allow':['t1']}"), &changed, &error), 0);
        keep(changed);
        assert_int_equal(tool_policy_change(full, J("{'allow':['more']}"), &changed, &error), -EDQUOT);
}

static void a_joined_name_splits_in_one_way(void **state) {
        scoped_free char *name = tool_name_join("my_server", "_a__b"), *server = NULL;
        const char *tool;
        assert_true(tool_name_split(name, &server, &tool));
        assert_string_equal(server, "my_server");
        assert_string_equal(tool, "_a__b");
        assert_int_equal(tool_server_name_check("my_server", &error), 0);
        assert_int_equal(tool_server_name_check("a__b", &error), -EINVAL);
        assert_int_equal(tool_server_name_check("a_", &error), -EINVAL);

        static const char *const bad[] = { "plain", "__a", "a__", "a__*", "a__b\n", "a/b__c" };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++)
                assert_false(tool_name_split(bad[i], &server, &tool));
}

static void only_well_formed_members_of_a_tool_are_offered(void **state) {
        assert_json(tool_offer("s", J("{'name':'t','title':1,'description':'d','inputSchema':{},'icons':[],'_meta':{},"
                                      "'annotations':{'readOnlyHint':true,'openWorldHint':'no'}}")),
                    "{'name':'s__t','description':'d','inputSchema':{'type':'object'},"
                    "'annotations':{'readOnlyHint':true}}");
        assert_null(tool_offer("s", J("{'name':'a b','inputSchema':{}}")));
        assert_null(tool_offer("s", J("{'name':'t'}")));
        assert_null(tool_offer("s", J("{'name':'t','inputSchema':{'type':'array'}}")));
        assert_null(tool_offer("s", J("{'name':'t','inputSchema':{'required':true}}")));
        assert_null(tool_offer("s", J("{'name':'t','inputSchema':{},'execution':{'taskSupport':'required'}}")));
        assert_json(tool_offer_result(J("{'structuredContent':1,'_meta':{}}")),
                    "{'content':[],'structuredContent':1,'isError':false}");
}

static int parse_nested(int depth) {
        json_t *arguments = json_object();
        while (--depth > 0)
                arguments = json_pack("{so}", "a", arguments);
        scoped_free char *text = json_dumps(keep(arguments), 0);
        json_auto_t *parsed = NULL;
        return tool_arguments_parse((GuestText){ text }, &parsed, &error);
}

static void arguments_are_bounded_and_shown_as_they_are_meant(void **state) {
        json_auto_t *parsed = NULL;
        assert_int_equal(parse_nested(LIMIT_TOOL_ARGUMENT_DEPTH), 0);
        assert_int_equal(parse_nested(LIMIT_TOOL_ARGUMENT_DEPTH + 1), -EMSGSIZE);
        assert_int_equal(tool_arguments_parse((GuestText){ "[]" }, &parsed, &error), -EINVAL);
        assert_int_equal(tool_arguments_parse((GuestText){ "{\"a\":1,\"a\":2}" }, &parsed, &error), -EBADMSG);

        assert_int_equal(tool_arguments_parse((GuestText){ "{ \"\\u0072m\" : 0.1 }" }, &parsed, &error), 0);
        scoped_free char *shown = tool_arguments_show(parsed), *exact = tool_arguments_show(J("[0.30000000000000004]"));
        assert_string_equal(shown, "{\"rm\":0.1}");
        assert_string_equal(exact, "[0.30000000000000004]");
}

#define CHECK(...) tool_spec_check(&(ToolServerSpec){ "s", __VA_ARGS__ }, &error)

static void a_definition_is_one_kind_of_server(void **state) {
        json_t *command = J("['/bin/server']");
        assert_int_equal(CHECK(.command = command, .env = J("{'A':'1'}"), .secrets = J("['B']")), 0);
        assert_int_equal(CHECK(.url = "https://a.test/mcp", .oauth = true, .headers = J("{'X-A':'1'}")), 0);
        assert_int_equal(CHECK(.url = NULL), -EINVAL);
        assert_int_equal(CHECK(.url = "https://a.test", .command = command), -EINVAL);
        assert_int_equal(CHECK(.command = J("['server']")), -EINVAL);
        assert_int_equal(CHECK(.command = command, .oauth = true), -EINVAL);
        assert_int_equal(CHECK(.command = command, .env = J("{'A':'1'}"), .secrets = J("['A']")), -EINVAL);
        assert_int_equal(CHECK(.url = "ftp://a.test"), -EINVAL);
        assert_int_equal(CHECK(.url = "https://me:pw@a.test"), -EINVAL);
        assert_int_equal(CHECK(.url = "https://a.test", .headers = J("{'A':'1\\r\\nB: 2'}")), -EINVAL);
        assert_int_equal(CHECK(.url = "https://a.test", .headers = J("{'A: ':'1'}")), -EINVAL);
        assert_int_equal(CHECK(.url = "https://a.test", .header = { "authorization", "T" }, .oauth = true), -EINVAL);
}

static void credentials_go_in_the_clear_only_to_this_host(void **state) {
        assert_int_equal(CHECK(.url = "http://a.test/mcp"), 0);
        assert_int_equal(CHECK(.url = "http://127.0.0.2:80/mcp", .oauth = true), 0);
        assert_int_equal(CHECK(.url = "http://[::1]", .oauth = true), 0);
        assert_int_equal(CHECK(.url = "http://localhost:1", .oauth = true), 0);
        assert_int_equal(CHECK(.url = "http://a.test/mcp", .header = { "A", "T" }), -EINVAL);
        assert_int_equal(CHECK(.url = "http://127.0.0.1.a.test", .oauth = true), -EINVAL);
        assert_int_equal(CHECK(.url = "http://a.test#localhost", .oauth = true), -EINVAL);
}

static void paths_are_found_wherever_a_command_holds_them(void **state) {
        json_t *paths = keep(tool_command_paths(J("['/bin/sh','-c','cd /a && x','--in=/b c','@scope/name','/d e']"),
                                                J("{'PATH':'/f:/g h','N':'1'}")));
        scoped_free char *text = json_dumps(paths, JSON_COMPACT);
        assert_string_equal(text,
                            "[\"/bin/sh\",\"/a\",\"/b c\",\"/b\",\"/d e\",\"/d\",\"/f:/g h\",\"/f\",\"/g h\",\"/g\"]");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_tool_that_no_list_matches_is_asked_about),
                cmocka_unit_test(a_denial_wins_at_either_level_and_in_any_case),
                cmocka_unit_test(the_closer_match_decides_and_the_sandbox_comes_first),
                cmocka_unit_test(a_change_moves_patterns_and_refuses_bad_ones),
                cmocka_unit_test(a_joined_name_splits_in_one_way),
                cmocka_unit_test(only_well_formed_members_of_a_tool_are_offered),
                cmocka_unit_test(arguments_are_bounded_and_shown_as_they_are_meant),
                cmocka_unit_test(a_definition_is_one_kind_of_server),
                cmocka_unit_test(credentials_go_in_the_clear_only_to_this_host),
                cmocka_unit_test(paths_are_found_wherever_a_command_holds_them),
        };
        made = json_array();
        int failed = cmocka_run_group_tests(tests, NULL, NULL);
        json_decref(made);
        return failed;
}
