#include "daemon/core/monitor/rules.h"

#include <inttypes.h>

#include "proto/limits.h"
#include "proto/units.h"

#define YEAR_MS (UINT64_C(1000) * 60 * 60 * 24 * 365)

const char *const monitor_actions[] = { [MONITOR_LOG] = "log", [MONITOR_ASK] = "ask", [MONITOR_DENY] = "deny", NULL };

MonitorAction monitor_action_parse(const char *text) {
        return streq(text, "deny") ? MONITOR_DENY : streq(text, "ask") ? MONITOR_ASK : MONITOR_LOG;
}

bool event_is_refusal(const char *event) {
        return streq(event, EVENT_REFUSAL) || streq(event, EVENT_FILE_REFUSAL);
}

typedef struct Trigger {
        const char *event, *after;
        uint64_t within_ms, over, period_ms;
        bool distinct;
        json_t *except;
} Trigger;

static const char *const events[] = {
        EVENT_UPLOAD,
        EVENT_FILE_DELETION,
        EVENT_REPOSITORY_DELETION,
        EVENT_DESTRUCTIVE_CALL,
        EVENT_REFUSAL,
        EVENT_FILE_REFUSAL,
        NULL,
};
static const char *const causes[] = { EVENT_PRIVATE_READ, EVENT_OUTSIDE_CONTENT, AFTER_ALERT, NULL };
static const RpcField exception = { .type = RPC_STRING, .choices = (const char *const[]){ "model", "remote", NULL } };

static const RpcField trigger_fields[] = {
        { "event", RPC_STRING, RPC_REQUIRED, offsetof(Trigger, event), "What is counted.", .choices = events },
        { "after", RPC_STRING, RPC_OPTIONAL, offsetof(Trigger, after), "What must come first.", .choices = causes },
        { "within", RPC_DURATION, RPC_OPTIONAL, offsetof(Trigger, within_ms), "How recently.", 1000, YEAR_MS },
        { "over", RPC_SIZE, RPC_OPTIONAL, offsetof(Trigger, over), "How much passes.", 0, 1024 * GIB },
        { "period", RPC_DURATION, RPC_OPTIONAL, offsetof(Trigger, period_ms), "Then the count ends.", 1000, YEAR_MS },
        { "distinct", RPC_BOOL, RPC_OPTIONAL, offsetof(Trigger, distinct), "Count each target once." },
        { "except", RPC_LIST, RPC_OPTIONAL, offsetof(Trigger, except), "Hosts to leave out.", 0, 2,
          .item = &exception },
        { 0 },
};

/* Only checked by this table. */
static const RpcField rule_fields[] = {
        { "description", RPC_STRING, RPC_OPTIONAL, 0, "What it is for.", 1, 200 },
        { "action", RPC_STRING, RPC_OPTIONAL, 0, "What it does.", .choices = monitor_actions },
        { "when", RPC_LIST, RPC_OPTIONAL, 0, "Any of these sets it off.", 1, LIMIT_MONITOR_TRIGGERS,
          .item = &(const RpcField){ .type = RPC_OBJECT, .fields = trigger_fields } },
        { 0 },
};

const RpcField monitor_rule_field = { .type = RPC_OBJECT, .fields = rule_fields, .shorthand = "action" };

static const RpcField file_fields[] = {
        { "rules", RPC_MAP, RPC_REQUIRED, 0, "By name.", 0, LIMIT_MONITOR_RULES, .item = &monitor_rule_field },
        { "destructive_tools", RPC_LIST, RPC_REQUIRED, 0, "Globs.", 0, LIMIT_TOOL_PATTERNS,
          .item = &(const RpcField){ .type = RPC_STRING, .min = 1, .max = LIMIT_TOOL_NAME_BYTES } },
        { 0 },
};

static int trigger_check(const Trigger *trigger, Error *error) {
        bool upload = streq(trigger->event, EVENT_UPLOAD);
        if (trigger->within_ms && (!trigger->after || streq(trigger->after, AFTER_ALERT)))
                return error_set(error, EINVAL, NULL, "`within` needs `after` with private-read or outside-content");
        if (trigger->except && !upload && !streq(trigger->event, EVENT_DESTRUCTIVE_CALL))
                return error_set(error, EINVAL, NULL, "`except` is for upload and destructive-call");
        if (trigger->distinct && upload)
                return error_set(error, EINVAL, NULL, "an upload is counted in bytes, so it cannot be `distinct`");
        if (trigger->distinct && trigger->over > LIMIT_MONITOR_TARGETS)
                return error_set(error, EINVAL, NULL, "with `distinct`, `over` can be at most %d",
                                 LIMIT_MONITOR_TARGETS);
        return 0;
}

/* The key leaves `over` out, so that a count outlasts a change of its limit. */
static int trigger_read(const json_t *written, json_t *when, Error *error) {
        Trigger trigger = { 0 };
        if (rpc_decode(trigger_fields, written, &trigger, error) < 0 || trigger_check(&trigger, error) < 0)
                return -EINVAL;

        json_t *read = json_pack("{ss ss* sI sI sI sb so}", "event", trigger.event, "after", trigger.after, "within",
                                 (json_int_t)trigger.within_ms, "over", (json_int_t)trigger.over, "period",
                                 (json_int_t)trigger.period_ms, "distinct", trigger.distinct, "except",
                                 trigger.except ? json_incref(trigger.except) : json_array());
        json_t *key =
                json_sprintf("%s %s %" PRIu64 " %" PRIu64 " %d", trigger.event, trigger.after ? trigger.after : "-",
                             trigger.within_ms, trigger.period_ms, trigger.distinct);
        json_object_set_new(read, "key", key);
        json_array_append_new(when, read);
        for (size_t i = 0; i + 1 < json_array_size(when); i++)
                if (json_equal(json_object_get(json_array_get(when, i), "key"), key))
                        return error_set(error, EINVAL, "Make it a rule of its own.",
                                         "an earlier entry of this rule counts the same events");
        return 0;
}

static int rule_read(const Settings *file, const char *place, const json_t *written, json_t *rule, Error *error) {
        const json_t *triggers = json_object_get(written, "when");
        if (triggers)
                json_object_set_new(rule, "when", json_array());
        for (size_t i = 0; i < json_array_size(triggers); i++) {
                scoped_free char *field = xasprintf("%s.when[%zu]", place, i);
                if (trigger_read(json_array_get(triggers, i), json_object_get(rule, "when"), error) < 0)
                        return settings_blame(file, field, error);
        }
        json_object_update_new(rule, json_pack("{ss* ss*}", "description", json_get_string(written, "description"),
                                               "action", json_get_string(written, "action")));
        return 0;
}

static int rule_check_new(const json_t *rules, const char *name, const json_t *written, Error *error) {
        if (!name_is_valid(name))
                return error_set(error, EINVAL, "Use letters, digits, '.', '_' and '-'.", "is not a valid name");
        if (!json_array_size(json_object_get(written, "when")))
                return error_set(error, EINVAL, "`sbxctl monitor` lists the rules. A new one needs `when`.",
                                 "the monitor has no such rule");
        if (json_object_size(rules) >= LIMIT_MONITOR_RULES)
                return error_set(error, EINVAL, NULL, "the monitor can have at most %d rules", LIMIT_MONITOR_RULES);
        return 0;
}

static int rules_merge(const Settings *file, const char *key, bool binding, json_t *rules, Error *error) {
        const char *name;
        json_t *written;
        json_object_foreach(json_object_get(file->document, key), name, written) {
                scoped_free char *place = xasprintf("%s.%s", key, name);
                if (!json_object_get(rules, name)) {
                        if (rule_check_new(rules, name, written, error) < 0)
                                return settings_blame(file, place, error);
                        json_object_set_new(
                                rules, name,
                                json_pack("{ss ss ss}", "description", "", "action", "ask", "floor", "log"));
                }
                json_t *rule = json_object_get(rules, name);
                int r = rule_read(file, place, written, rule, error);
                if (r < 0)
                        return r;
                if (binding && json_get_string(written, "action"))
                        json_object_set(rule, "floor", json_object_get(written, "action"));
        }
        return 0;
}

int monitor_rules_load(const char *path, const Settings *administrator, json_t **loaded, Error *error) {
        scoped(settings_free) Settings *shipped = NULL;
        json_auto_t *rules = json_object();
        int r = settings_read(path, file_fields, NULL, &shipped, error);
        if (r == 0)
                r = rules_merge(shipped, "rules", false, rules, error);
        if (r == 0 && administrator)
                r = rules_merge(administrator, "monitor", true, rules, error);
        if (r == 0)
                *loaded = json_pack("{sO sO}", "rules", rules, "destructive_tools",
                                    json_object_get(shipped->document, "destructive_tools"));
        return r;
}

static char *amount_describe(const json_t *trigger) {
        static const char *const nouns[][3] = {
                { EVENT_FILE_DELETION, "a deletion of a file that cannot be restored",
                  "deletions of files that cannot be restored" },
                { EVENT_REPOSITORY_DELETION, "the destruction of a git repository",
                  "destructions of git repositories" },
                { EVENT_DESTRUCTIVE_CALL, "a destructive call", "destructive calls" },
                { EVENT_REFUSAL, "a refusal", "refusals" },
                { EVENT_FILE_REFUSAL, "a try at a hidden or protected file", "tries at hidden or protected files" },
        };
        uint64_t over = json_get_uint(trigger, "over");
        for (size_t i = 0; i < N_ELEMENTS(nouns); i++)
                if (streq(json_get_string(trigger, "event"), nouns[i][0]))
                        return over ? xasprintf("more than %" PRIu64 " %s%s", over,
                                                json_get_bool(trigger, "distinct") ? "different " : "", nouns[i][2])
                                    : xstrdup(nouns[i][1]);
        return over ? xasprintf("more than %s sent out", size_format(over).text) : xstrdup("anything sent out");
}

char *trigger_describe(const json_t *trigger) {
        const char *after = json_get_string(trigger, "after");
        uint64_t period = json_get_uint(trigger, "period"), within = json_get_uint(trigger, "within");
        const char *cause = streq(after, EVENT_PRIVATE_READ) ? "a read of private data" : "outside content";
        scoped_free char *amount = amount_describe(trigger);
        scoped_free char *condition = !after                      ? xstrdup("")
                                      : streq(after, AFTER_ALERT) ? xstrdup(" while the alert stands")
                                      : within ? xasprintf(" within %s of %s", duration_format(within).text, cause)
                                               : xasprintf(" after %s", cause);
        return period ? xasprintf("%s in %s%s", amount, duration_format(period).text, condition)
                      : xasprintf("%s%s", amount, condition);
}
