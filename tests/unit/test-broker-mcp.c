/* The pure parts of the broker's MCP client. tests/e2e/test_mcp_servers.py runs the whole against servers. */
#include <setjmp.h>
#include <string.h>

#include "daemon/broker/mcp/events.h"
#include "daemon/broker/mcp/marks.h"
#include "daemon/broker/mcp/message.h"
#include "daemon/broker/mcp/metadata.h"
#include "proto/limits.h"

#include <cmocka.h>

static Error error;
static json_t *held;

static int set_up(void **state) {
        held = json_array();
        return 0;
}

static int tear_down(void **state) {
        json_decref(held);
        return 0;
}

static json_t *hold(json_t *value) {
        json_array_append_new(held, value);
        return value;
}

static const char *hold_text(char *text) {
        scoped_free char *owned = text;
        return text ? json_string_value(hold(json_string(text))) : "(none)";
}

/* With ' for ". */
static const char *quoted(const char *text) {
        char *copy = xstrdup(text);
        for (char *c = copy; (c = strchr(c, '\''));)
                *c = '"';
        return hold_text(copy);
}

static json_t *json(const char *text) {
        return hold(must(json_loads(quoted(text), JSON_DECODE_ANY, NULL)));
}

#define assert_json(value, text)                                                          \
        assert_string_equal(hold_text(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY)), \
                            hold_text(json_dumps(json(text), JSON_COMPACT | JSON_ENCODE_ANY)))

static json_t *parse(const char *text) {
        return hold(messages_parse(quoted(text), strlen(text)));
}

static json_t *result_of(const char *text) {
        return json_object_get(json_array_get(parse(hold_text(xasprintf("{'jsonrpc':'2.0','result':%s}", text))), 0),
                               "result");
}

static void only_json_rpc_is_a_message(void **state) {
        assert_int_equal(json_array_size(parse("{'jsonrpc':'2.0','id':1,'result':{}}\r")), 1);
        assert_int_equal(json_array_size(parse("[{'jsonrpc':'2.0'},{'jsonrpc':'2.0'}]")), 2);
        static const char *const others[] = {
                "", "ready", "7", "[]", "{'level':'info'}", "[{'jsonrpc':'2.0'},1]", "{'jsonrpc':'2.0'", "\\"
        };
        for (size_t i = 0; i < N_ELEMENTS(others); i++)
                assert_null(parse(others[i]));
}

static void what_the_way_to_the_guest_would_refuse_is_mended(void **state) {
        assert_json(result_of("'a\\u0000b \\\\u0000'"), "'a\\ufffdb \\\\u0000'");
        assert_json(result_of("'\\ud83d\\ude00 \\ud83d \\ude00\\ud83d'"), "'\\ud83d\\ude00 \\ufffd \\ufffd\\ufffd'");
        assert_json(result_of("{'a':1,'a':2}"), "{'a':2}");
        assert_json(result_of("[18446744073709551616,{'n':5},1.5]"), "[18446744073709551616.0,{'n':5},1.5]");
}

static void a_server_may_ping_and_nothing_else(void **state) {
        assert_json(hold(message_reply(json("{'id':'x','method':'ping'}"))), "{'jsonrpc':'2.0','id':'x','result':{}}");
        const json_t *reply = hold(message_reply(json("{'id':0,'method':'roots/list'}")));
        assert_int_equal(refusal_code(json_object_get(reply, "error")), -32601);
}

static void secrets_are_masked_in_values_and_keys(void **state) {
        json_t *admitted = NULL, *mask = json("['password','my-password-2','short']");
        assert_int_equal(value_admit(json("{'password':['a my-password-2 short',1]}"), mask, "it", &admitted, &error),
                         0);
        assert_json(hold(admitted), "{'********':['a ************* short',1]}");
}

static void a_result_may_reach_its_limits_but_not_pass_them(void **state) {
        json_t *admitted = NULL, *deep = json("[]");
        for (int depth = 1; depth < LIMIT_SERVER_DEPTH; depth++)
                deep = hold(json_pack("[O]", deep));
        assert_int_equal(value_admit(deep, NULL, "it", &admitted, &error), 0);
        assert_int_equal(value_admit(hold(json_pack("[o]", admitted)), NULL, "it", &admitted, &error), -EMSGSIZE);

        json_t *large = hold(json_sprintf("%*s", LIMIT_SERVER_RESULT_BYTES - 2, ""));
        assert_int_equal(value_admit(large, NULL, "it", &admitted, &error), 0);
        assert_int_equal(value_admit(hold(json_pack("[o]", admitted)), NULL, "it", &admitted, &error), -EMSGSIZE);
}

/* Gives the data of each event, and then the last id and the pause. */
static json_t *events_in_pieces(const char *text, size_t piece) {
        Events events;
        events_init(&events);
        struct evbuffer *input = evbuffer_new();
        json_t *found = hold(json_array());
        int r = 0;
        for (size_t at = 0, size = strlen(text); at < size && r == 0; at += piece) {
                evbuffer_add(input, text + at, MIN(piece, size - at));
                for (char *data; (r = events_next(&events, input, &data, &error)) > 0; free(data))
                        json_array_append_new(found, json_string(data));
        }
        json_array_append_new(found, json_pack("[s? I]", events.last_id, (json_int_t)events.retry_ms));
        evbuffer_free(input);
        events_clear(&events);
        return r < 0 ? NULL : found;
}

static void events_are_the_same_however_they_are_cut(void **state) {
        const char *text = "\xef\xbb\xbf"
                           "data: one\r\n\r\n: keep alive\n\nid: 1\ndata:\n\nevent: other\ndata: no\n\n"
                           "event: message\rdata:two\rdata:  lines\rid: 2\rretry: 50\rretry: soon\r\rid: 3\ndata: cut";
        for (size_t piece = 1; piece <= strlen(text); piece++)
                assert_json(events_in_pieces(text, piece), "['one','two\\n lines',['2',50]]");
}

static void an_endless_event_is_refused(void **state) {
        assert_null(events_in_pieces(hold_text(xasprintf("data:%*s", LIMIT_SERVER_MESSAGE_BYTES, "")), MIB));
}

static bool valid(const char *properties) {
        return marks_are_valid(json(hold_text(xasprintf("{'type':'object','properties':{%s}}", properties))));
}

static void a_mark_is_a_unique_token_on_a_plain_property(void **state) {
        assert_true(valid("'a':{'type':'string','x-mcp-header':'A'},"
                          "'b':{'properties':{'c':{'type':'integer','x-mcp-header':'C'}}}"));
        assert_true(valid("'x-mcp-header':{'type':'object','default':{'x-mcp-header':1}}"));
        assert_false(valid("'a':{'type':'string','x-mcp-header':'A'},'b':{'type':'string','x-mcp-header':'a'}"));
        assert_false(valid("'a':{'type':'string','x-mcp-header':''}"));
        assert_false(valid("'a':{'type':'string','x-mcp-header':'A: b\\r\\nC'}"));
        assert_false(valid("'a':{'type':'number','x-mcp-header':'A'}"));
        assert_false(valid("'a':{'x-mcp-header':'A'}"));
        assert_false(valid("'a':{'items':{'properties':{'b':{'type':'string','x-mcp-header':'B'}}}}"));
        assert_false(valid("'a':{'anyOf':[{'type':'string','x-mcp-header':'A'}]}"));
}

static void an_argument_cannot_break_out_of_its_header(void **state) {
        static const char *const cases[][2] = {
                { "'eu west'", "eu west" },
                { "-7", "-7" },
                { "false", "false" },
                { "null", "(none)" },
                { "{}", "(none)" },
                { "'a\\r\\nb'", "=?base64?YQ0KYg==?=" },
                { "' a'", "=?base64?IGE=?=" },
                { "'\\u00e9'", "=?base64?w6k=?=" },
                { "'=?base64?a?='", "=?base64?PT9iYXNlNjQ/YT89?=" },
        };
        const json_t *schema = json("{'properties':{'a':{'properties':{'b':{'x-mcp-header':'B'}}}}}");
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                const json_t *headers =
                        hold(marks_headers("t", schema, hold(json_pack("{s{sO}}", "a", "b", json(cases[i][0])))));
                assert_string_equal(json_get_string(headers, "Mcp-Name"), "t");
                assert_string_equal(hold_text(xstrdup(json_get_string(headers, "Mcp-Param-B"))), cases[i][1]);
        }
}

static void a_challenge_is_read_with_its_quoting(void **state) {
        const char *header = "Basic abc==, Bearer realm=\"scope=x, \\\"y\", Scope = \"a b\",error=bad, open=\"z\\";
        assert_string_equal(hold_text(challenge_parameter(header, "scope")), "a b");
        assert_string_equal(hold_text(challenge_parameter(header, "realm")), "scope=x, \"y");
        assert_string_equal(hold_text(challenge_parameter(header, "error")), "bad");
        assert_null(challenge_parameter(header, "resource_metadata"));
}

static void documents_are_sought_in_the_specified_order(void **state) {
        assert_json(hold(resource_metadata_urls("https://a.test:8/x/mcp/?k=1")),
                    "['https://a.test:8/.well-known/oauth-protected-resource/x/mcp',"
                    "'https://a.test:8/.well-known/oauth-protected-resource']");
        assert_json(hold(issuer_metadata_urls("https://a.test/t")),
                    "['https://a.test/.well-known/oauth-authorization-server/t',"
                    "'https://a.test/.well-known/openid-configuration/t',"
                    "'https://a.test/t/.well-known/openid-configuration']");
        assert_int_equal(json_array_size(hold(issuer_metadata_urls("https://a.test/"))), 2);
}

static int check_resource(const char *resource) {
        return resource_metadata_check(hold(json_pack("{ss s[s]}", "resource", resource, "authorization_servers", "x")),
                                       "https://a.test/team/mcp", &error);
}

static void a_server_cannot_claim_to_be_another(void **state) {
        assert_int_equal(check_resource("https://a.test/team/mcp"), 0);
        assert_int_equal(check_resource("https://A.test:443/"), 0);
        static const char *const others[] = { "https://b.test/team/mcp", "http://a.test:443/",     "https://a.test:8/",
                                              "https://a.test/te",       "https://a.test@b.test/", "" };
        for (size_t i = 0; i < N_ELEMENTS(others); i++)
                assert_int_equal(check_resource(others[i]), -EPROTO);
}

static int check_issuer(const char *changes) {
        json_t *metadata = json("{'issuer':'https://i.test','authorization_endpoint':'https://i.test/a',"
                                "'token_endpoint':'https://i.test/t','code_challenge_methods_supported':['S256']}");
        json_object_update(metadata, json(changes));
        return issuer_metadata_check(metadata, "https://i.test/", &error);
}

static void an_issuer_is_itself_and_has_tls_and_pkce(void **state) {
        assert_int_equal(check_issuer("{}"), 0);
        assert_int_equal(check_issuer("{'issuer':'https://i.test.other.test'}"), -EPROTO);
        assert_int_equal(check_issuer("{'authorization_endpoint':'file:///etc/passwd'}"), -EPROTO);
        assert_int_equal(check_issuer("{'token_endpoint':null}"), -EPROTO);
        assert_int_equal(check_issuer("{'registration_endpoint':'http://i.test/r'}"), -EPROTO);
        assert_int_equal(check_issuer("{'code_challenge_methods_supported':['plain']}"), -EOPNOTSUPP);
}

static void the_challenge_decides_the_scope(void **state) {
        const json_t *resource = json("{'scopes_supported':['a','b']}"),
                     *offline = json("{'scopes_supported':['offline_access']}");
        assert_string_equal(hold_text(scope_choose("c", resource, NULL)), "c");
        assert_string_equal(hold_text(scope_choose(NULL, resource, offline)), "a b offline_access");
        assert_null(scope_choose(NULL, NULL, offline));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(only_json_rpc_is_a_message),
                TEST(what_the_way_to_the_guest_would_refuse_is_mended),
                TEST(a_server_may_ping_and_nothing_else),
                TEST(secrets_are_masked_in_values_and_keys),
                TEST(a_result_may_reach_its_limits_but_not_pass_them),
                TEST(events_are_the_same_however_they_are_cut),
                TEST(an_endless_event_is_refused),
                TEST(a_mark_is_a_unique_token_on_a_plain_property),
                TEST(an_argument_cannot_break_out_of_its_header),
                TEST(a_challenge_is_read_with_its_quoting),
                TEST(documents_are_sought_in_the_specified_order),
                TEST(a_server_cannot_claim_to_be_another),
                TEST(an_issuer_is_itself_and_has_tls_and_pkce),
                TEST(the_challenge_decides_the_scope),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
