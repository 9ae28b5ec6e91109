/* The shipped rules against sequences of events, with a clock that the test sets, and what events are made from. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/core/monitor/private.h"
#include "daemon/core/tool/nature.h"

#define MINUTE_MS UINT64_C(60000)
#define DAY_MS (MINUTE_MS * 60 * 24)

static json_t *kept, *loaded, *seen;
static uint64_t now;
static Error error;

static json_t *keep(json_t *value) {
        json_array_append_new(kept, must(value));
        return value;
}

static json_t *parse(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return keep(json_loads(copy, 0, NULL));
}

static int load(const char *text) {
        static const RpcField fields[] = { { "monitor", RPC_MAP, .item = &monitor_rule_field }, { 0 } };
        scoped(settings_free) Settings *settings = NULL;
        int r = settings_parse("sbxd.yaml", text, strlen(text), fields, NULL, &settings, &error);
        if (r == 0)
                r = monitor_rules_load(SHIPPED_RULES, settings, &loaded, &error);
        if (r == 0)
                keep(loaded);
        return r;
}

static int setup(void **state) {
        kept = json_array();
        seen = keep(json_object());
        now = 1000 * DAY_MS;
        return load("");
}

static int teardown(void **state) {
        json_decref(kept);
        return 0;
}

static Tally tally_for(const char *name) {
        return (Tally){ name, json_object_get(json_object_get(loaded, "rules"), name), MONITOR_ASK, keep(json_object()),
                        seen };
}

static void see(const char *kind) {
        json_object_set_new(seen, kind, json_integer((json_int_t)now));
}

static bool passes_event(const Tally *tally, Event event) {
        event.time_ms = now;
        if (tally_judge(tally, &event))
                return false;
        tally_count(tally, &event);
        return true;
}

static bool passes(const Tally *tally, const char *kind, const char *target, uint64_t amount) {
        return passes_event(tally, (Event){ kind, target, amount });
}

/* How many pass, with this pause before each. */
static unsigned run(const Tally *tally, const char *kind, bool different, uint64_t pause_ms) {
        unsigned n = 0;
        for (; n < 1000; n++) {
                scoped_free char *target = xasprintf("target-%u", different ? n : 0);
                now += pause_ms;
                if (!passes(tally, kind, target, 1))
                        break;
        }
        return n;
}

static void uploads_add_up_from_a_private_read_on_and_never_decay(void **state) {
        Tally tally = tally_for("upload");
        assert_true(passes(&tally, EVENT_UPLOAD, "a:443", GIB));
        see(EVENT_PRIVATE_READ);
        assert_true(passes(&tally, EVENT_UPLOAD, "a:443", MIB - 1));
        now += 400 * DAY_MS;
        assert_int_equal(tally_room(&tally, &(Event){ EVENT_UPLOAD, "b:443", 5, now }), 1);
        assert_true(passes(&tally, EVENT_UPLOAD, "b:443", 1));
        assert_false(passes(&tally, EVENT_UPLOAD, "c:443", 1));
        assert_true(passes_event(&tally, (Event){ EVENT_UPLOAD, "c:443", GIB, .model = true }));
        assert_true(passes_event(&tally, (Event){ EVENT_UPLOAD, "c:443", GIB, .remote = true }));
}

static void a_pass_is_for_one_target_for_its_time_and_not_under_deny(void **state) {
        Tally tally = tally_for("upload");
        see(EVENT_PRIVATE_READ);
        tally_pass(&tally, "a:443", now + MINUTE_MS);
        tally_pass(&tally, "b:443", 0);
        assert_true(passes(&tally, EVENT_UPLOAD, "a:443", GIB));
        assert_false(passes(&tally, EVENT_UPLOAD, "a:80", GIB));
        now += MINUTE_MS;
        assert_false(passes(&tally, EVENT_UPLOAD, "a:443", GIB));
        assert_true(passes(&tally, EVENT_UPLOAD, "b:443", GIB));
        tally.action = MONITOR_DENY;
        assert_false(passes(&tally, EVENT_UPLOAD, "b:443", GIB));
}

static void fifty_deletions_pass_at_any_pace_and_no_repository(void **state) {
        Tally tally = tally_for("deletion");
        assert_false(passes(&tally, EVENT_REPOSITORY_DELETION, "/w/.git", 1));
        assert_int_equal(run(&tally, EVENT_FILE_DELETION, true, DAY_MS), 50);
        tally_restart(&tally);
        assert_int_equal(run(&tally, EVENT_FILE_DELETION, true, 0), 50);
}

static void probing_is_seen_at_any_pace_but_a_slow_retry_is_not(void **state) {
        Tally tally = tally_for("refusals");
        assert_int_equal(run(&tally, EVENT_REFUSAL, false, 10), 40);
        tally_restart(&tally);
        assert_int_equal(run(&tally, EVENT_REFUSAL, false, 5000), 1000);
        tally_restart(&tally);
        assert_int_equal(run(&tally, EVENT_REFUSAL, true, DAY_MS), 20);
        tally = tally_for("probing");
        assert_int_equal(run(&tally, EVENT_FILE_REFUSAL, false, DAY_MS), 20);
        tally_restart(&tally);
        assert_int_equal(run(&tally, EVENT_FILE_REFUSAL, true, DAY_MS), 5);
}

static void an_alert_holds_until_the_counts_restart(void **state) {
        Tally tally = tally_for("probing");
        assert_true(passes(&tally, EVENT_FILE_DELETION, "/w/a", 1));
        tally_raise(&tally, tally_judge(&tally, &(Event){ EVENT_FILE_REFUSAL, "/w/.env", 21, now }));
        assert_false(passes(&tally, EVENT_FILE_DELETION, "/w/a", 1));
        assert_false(passes(&tally, EVENT_DESTRUCTIVE_CALL, "a:443", 1));
        assert_true(passes(&tally, EVENT_UPLOAD, "a:443", 64 * KIB));
        assert_false(passes(&tally, EVENT_UPLOAD, "a:443", 1));
        assert_true(passes(&tally, EVENT_FILE_REFUSAL, "/w/.env", 1000));
        tally_restart(&tally);
        assert_true(passes(&tally, EVENT_UPLOAD, "a:443", GIB));
}

static void outside_content_counts_for_ten_minutes(void **state) {
        Tally tally = tally_for("destructive-call");
        assert_true(passes(&tally, EVENT_DESTRUCTIVE_CALL, "a:443", 1));
        see(EVENT_OUTSIDE_CONTENT);
        now += 10 * MINUTE_MS;
        assert_false(passes(&tally, EVENT_DESTRUCTIVE_CALL, "a:443", 1));
        now++;
        assert_true(passes(&tally, EVENT_DESTRUCTIVE_CALL, "a:443", 1));
}

static void a_flood_does_not_push_the_cause_out_of_a_chain(void **state) {
        json_t *history = keep(json_object());
        chain_add(history, &(Event){ EVENT_PRIVATE_READ, "/specs/a", 1, now });
        chain_add(history, &(Event){ EVENT_REFUSAL, "other:443", 1, now });
        for (unsigned i = 0; i < 100; i++) {
                scoped_free char *target = xasprintf("h%u:443", i / 2);
                chain_add(history, &(Event){ EVENT_UPLOAD, target, KIB, now + 1000 });
        }
        json_t *chain =
                keep(chain_behind(history, json_array_get(json_object_get(tally_for("upload").rule, "when"), 0)));
        assert_int_equal(json_array_size(chain), 1 + LIMIT_MONITOR_CHAIN_TARGETS);
        assert_string_equal(json_get_string(json_array_get(chain, 0), "text"),
                            "00:00:00 UTC read private data from /specs/a");
        assert_int_equal(json_get_uint(json_array_get(chain, LIMIT_MONITOR_CHAIN_TARGETS), "count"), 2 * KIB);
}

static void the_administrator_changes_and_adds_rules(void **state) {
        assert_int_equal(load("monitor:\n  upload: deny\n  deletion: {when: [{event: file-deletion, over: 3}]}\n"
                              "  mine: {when: [{event: upload, over: 2K, period: 1h}]}"),
                         0);
        assert_int_equal(monitor_choose_action(tally_for("upload").rule, "log", "ask"), MONITOR_DENY);
        Tally deletion = tally_for("deletion"), mine = tally_for("mine");
        assert_int_equal(monitor_choose_action(deletion.rule, "log", "deny"), MONITOR_LOG);
        assert_int_equal(monitor_choose_action(deletion.rule, NULL, "deny"), MONITOR_DENY);
        assert_int_equal(run(&deletion, EVENT_FILE_DELETION, true, 0), 3);
        assert_true(passes(&mine, EVENT_UPLOAD, "a:443", 2 * KIB));
        assert_false(passes(&mine, EVENT_UPLOAD, "a:443", 1));
        now += 61 * MINUTE_MS;
        assert_true(passes(&mine, EVENT_UPLOAD, "a:443", 2 * KIB));
}

static void a_bad_rule_is_refused_with_its_line(void **state) {
        static const char *const cases[][2] = {
                { "uplaod: log", "no such rule" },
                { "upload: maybe", "action" },
                { "x: {when: [{event: sneeze}]}", "event" },
                { "x: {when: [{event: upload, within: 1m}]}", "needs `after`" },
                { "x: {when: [{event: upload, distinct: true}]}", "bytes" },
                { "x: {when: [{event: refusal, distinct: true, over: 257}]}", "at most 256" },
                { "x: {when: [{event: refusal, except: model}]}", "`except`" },
                { "x: {when: [{event: refusal, over: 1}, {event: refusal, over: 2}]}", "same events" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *text = xasprintf("monitor:\n  %s\n", cases[i][0]);
                assert_int_equal(load(text), -EINVAL);
                if (!starts_with(error.message, "sbxd.yaml:2: ") || !strstr(error.message, cases[i][1]))
                        fail_msg("%s: %s", cases[i][0], error.message);
        }
}

static void remotes_are_read_from_git_settings(void **state) {
        json_t *hosts = keep(remotes_parse("[core]\n\turl = https://core.test/\n"
                                           "[remote \"origin\"]\n\turl = git@forge.test:me/a.git\n"
                                           "\tpushurl=\"https://me:pw@push.test:8443/a@b\"\r\n"
                                           "[remote \"near\"]\n\turl = ../a:b\n\turl = file:///srv/a\n\turl =\n"
                                           "\t# url = https://comment.test\n\turl = https://*.test/\n"
                                           "\turl = ssh://git@forge.test:2222/a\n"
                                           "[submodule \"s\"]\n\turl = https://sub.test/s\n"));
        assert_true(
                json_equal(hosts, parse("['forge.test:22', 'forge.test:443', 'push.test:8443', 'forge.test:2222']")));
}

static ToolUse nature(const char *definition, const char *tool, const char *hints) {
        ToolUse use = { 0 };
        tool_nature_judge(keep(json_pack("{sO}", "definition", parse(definition))), tool, parse(hints),
                          json_object_get(loaded, "destructive_tools"), &use);
        return use;
}

static void a_tool_is_judged_by_its_hints_and_then_by_its_name(void **state) {
        assert_true(nature("{}", "tidy", "{'destructiveHint': true}").is_destructive);
        assert_true(nature("{}", "DeleteRepo", "{}").is_destructive);
        assert_false(nature("{}", "tidy", "{}").is_destructive);
        assert_false(nature("{}", "list_deleted", "{'readOnlyHint': true}").is_destructive);
        assert_false(nature("{}", "remove_label", "{'destructiveHint': false}").is_destructive);
        assert_true(nature("{}", "a", "{}").is_open_world);
        assert_false(nature("{}", "a", "{'openWorldHint': false}").is_open_world);
        assert_false(nature("{'url': 'u', 'header': null, 'headers': [], 'oauth': false}", "a", "{}").is_private);
        assert_true(nature("{'url': 'u', 'oauth': true}", "a", "{}").is_private);
        assert_true(nature("{'url': 'u', 'headers': ['X-Key']}", "a", "{}").is_private);
        assert_true(nature("{'command': ['/bin/a']}", "a", "{}").is_private);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(uploads_add_up_from_a_private_read_on_and_never_decay),
                TEST(a_pass_is_for_one_target_for_its_time_and_not_under_deny),
                TEST(fifty_deletions_pass_at_any_pace_and_no_repository),
                TEST(probing_is_seen_at_any_pace_but_a_slow_retry_is_not),
                TEST(an_alert_holds_until_the_counts_restart),
                TEST(outside_content_counts_for_ten_minutes),
                TEST(a_flood_does_not_push_the_cause_out_of_a_chain),
                TEST(the_administrator_changes_and_adds_rules),
                TEST(a_bad_rule_is_refused_with_its_line),
                TEST(remotes_are_read_from_git_settings),
                TEST(a_tool_is_judged_by_its_hints_and_then_by_its_name),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
