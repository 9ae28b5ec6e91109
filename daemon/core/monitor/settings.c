/* What an owner sees of the monitor, and may change. No settings file of a project, and no guest, reaches this. */
#include "daemon/core/monitor/private.h"
#include "daemon/store/monitor.h"

static json_t *rules_of(Daemon *daemon) {
        return json_object_get(daemon->config->monitor, "rules");
}

static json_t *triggers_describe(const json_t *rule, const json_t *counted) {
        const json_t *when = json_object_get(rule, "when"), *counts = json_object_get(counted, "counts");
        json_t *list = json_array();
        for (size_t i = 0; i < json_array_size(when); i++) {
                json_t *trigger = json_copy(json_array_get(when, i));
                scoped_free char *text = trigger_describe(trigger);
                uint64_t total = json_get_uint(json_object_get(counts, json_get_string(trigger, "key")), "total");
                json_object_del(trigger, "key");
                json_object_update_new(trigger, json_pack("{ss sI}", "text", text, "total", (json_int_t)total));
                json_array_append_new(list, trigger);
        }
        return list;
}

static json_t *tally_describe(const Tally *tally) {
        json_t *passes = json_array(), *until;
        const char *target;
        json_object_foreach((json_t *)tally_passes(tally), target, until) {
                uint64_t until_ms = (uint64_t)json_integer_value(until);
                if (!until_ms || until_ms > now_realtime_ms())
                        json_array_append_new(passes,
                                              json_pack("{ss so}", "target", target, "until", json_time(until_ms)));
        }
        return json_pack("{ss sO ss sO sb so so}", "name", tally->name, "description",
                         json_object_get(tally->rule, "description"), "action", monitor_actions[tally->action], "floor",
                         json_object_get(tally->rule, "floor"), "alert", tally_alert(tally) != NULL, "when",
                         triggers_describe(tally->rule, tally->counted), "passes", passes);
}

static int describe_for_owner(Daemon *daemon, uid_t owner, json_t **description, Error *error) {
        json_auto_t *actions = NULL;
        int r = store_monitor_actions_get(daemon->store, owner, &actions, error);
        if (r < 0)
                return r;
        json_t *rules = json_array(), *rule;
        const char *name;
        json_object_foreach(rules_of(daemon), name, rule) {
                Tally tally = { name, rule, monitor_choose_action(rule, NULL, json_get_string(actions, name)) };
                json_array_append_new(rules, tally_describe(&tally));
        }
        *description = json_pack("{so}", "rules", rules);
        return 0;
}

int monitor_describe(Daemon *daemon, uid_t owner, Sandbox *sandbox, json_t **description, Error *error) {
        if (!sandbox)
                return describe_for_owner(daemon, owner, description, error);
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        if (r < 0)
                return r;

        json_t *rules = json_array();
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++)
                json_array_append_new(rules, tally_describe(&tallies.of[i]));
        const json_t *seen = json_object_get(monitor->state, "seen");
        *description = json_pack("{so so so so sb}", "rules", rules, "remotes", remotes_of(sandbox), "private_read",
                                 json_time(json_get_uint(seen, EVENT_PRIVATE_READ)), "outside_content",
                                 json_time(json_get_uint(seen, EVENT_OUTSIDE_CONTENT)), "needs_restart",
                                 sandbox->machine && monitor->gate_is_old);
        return 0;
}

static int actions_check(Daemon *daemon, json_t *wanted, Error *error) {
        const char *name;
        json_t *value;
        json_object_foreach(wanted, name, value) {
                const json_t *rule = json_object_get(rules_of(daemon), name);
                const char *action = json_string_value(value), *floor = json_get_string(rule, "floor");
                if (!rule)
                        return error_set(error, ENOENT, "`sbxctl monitor` lists the rules.",
                                         "the monitor has no rule '%.100s'", name);
                if (!streq(action, "default") && monitor_action_parse(action) < monitor_action_parse(floor))
                        return error_set(error, EACCES, NULL, "the administrator has set the rule '%s' to at least %s",
                                         name, floor);
        }
        return 0;
}

/* Records each change, and makes it in `actions`. */
static int actions_apply(Daemon *daemon, uid_t owner, const Sandbox *sandbox, json_t *wanted, json_t *actions,
                         Error *error) {
        const char *name;
        json_t *value;
        json_object_foreach(wanted, name, value) {
                const char *action = json_string_value(value);
                bool denies = streq(action, "deny");
                AuditEntry entry = { "monitor", "set", name, denies ? "deny" : "allow", "user", action };
                int r = audit_record_for(daemon, owner, sandbox ? sandbox->name : NULL, &entry, error);
                if (r < 0 && !denies)
                        return r;
                if (streq(action, "default"))
                        json_object_del(actions, name);
                else
                        json_object_set(actions, name, value);
        }
        return 0;
}

/* What a rule let pass only because it was set to log ends with that setting. */
static void passing_passes_end(const Tally *tally) {
        json_t *passes = json_object_get(tally->counted, "passes"), *until;
        const char *target;
        void *next;
        json_object_foreach_safe(passes, next, target, until)
                if (json_integer_value(until))
                        json_object_del(passes, target);
}

static void tallies_review(Monitor *monitor, const MonitorChange *change) {
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++) {
                const Tally *tally = &tallies.of[i];
                if (change->reset && monitor_action_parse(json_get_string(tally->rule, "floor")) != MONITOR_DENY)
                        json_object_clear(tally->counted);
                if (!json_object_get(change->actions, tally->name))
                        continue;
                passing_passes_end(tally);
                if (tally->action == MONITOR_LOG)
                        json_object_del(tally->counted, "alert");
        }
        json_object_clear(monitor->sweeps);
        monitor_save_soon(monitor);
        condition_wake(&monitor->sandbox->changed);
}

static int change_sandbox(Sandbox *sandbox, const MonitorChange *change, Error *error) {
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        if (r == 0 && change->remotes)
                r = remotes_set(sandbox, change->remotes, error);
        if (r == 0 && change->reset)
                r = audit_record(sandbox, &(AuditEntry){ "monitor", "reset", NULL, "allow", "user" }, error);
        if (r == 0)
                r = actions_apply(sandbox->daemon, sandbox->owner, sandbox, change->actions,
                                  member_object(monitor->state, "actions"), error);
        if (r < 0)
                return r;
        tallies_review(monitor, change);
        return monitor_save(monitor, error);
}

static int change_owner(Daemon *daemon, uid_t owner, const MonitorChange *change, Error *error) {
        if (change->remotes || change->reset)
                return error_set(error, EINVAL, "Name one.", "remotes and counts belong to a sandbox");
        json_auto_t *actions = NULL;
        int r = store_monitor_actions_get(daemon->store, owner, &actions, error);
        if (r == 0)
                r = actions_apply(daemon, owner, NULL, change->actions, actions, error);
        if (r == 0)
                r = store_monitor_actions_put(daemon->store, owner, actions, error);

        Monitor *monitor;
        LIST_FOREACH(monitor, &daemon->monitors, link)
                if (r == 0 && monitor->sandbox->owner == owner) {
                        json_decref(monitor->owner_actions);
                        monitor->owner_actions = json_incref(actions);
                        tallies_review(monitor, change);
                }
        return r;
}

/* Other sandboxes may have the same workspace, and so the same remotes. */
static void gates_update(Daemon *daemon, uid_t owner) {
        scoped_free Sandbox **running = xcalloc(LIMIT_SANDBOXES_PER_USER, sizeof(Sandbox *));
        size_t count = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner && sandbox->machine && monitor_find(sandbox) &&
                    count < LIMIT_SANDBOXES_PER_USER)
                        running[count++] = sandbox_ref(sandbox);
        for (size_t i = 0; i < count; i++) {
                Error logged;
                monitor_update_gate(monitor_find(running[i]), &logged);
                sandbox_unref(running[i]);
        }
}

int monitor_change(Daemon *daemon, uid_t owner, Sandbox *sandbox, const MonitorChange *change, Error *error) {
        int r = actions_check(daemon, change->actions, error);
        if (r < 0)
                return r;
        r = sandbox ? change_sandbox(sandbox, change, error) : change_owner(daemon, owner, change, error);
        gates_update(daemon, owner);
        return r;
}
