/* Puts an event before every rule, and does what those say that it sets off: the strictest first. */
#include "daemon/core/monitor/private.h"
#include "proto/log.h"

static bool find_strictest(Monitor *monitor, const Event *event, const json_t *settled, Finding *found) {
        Tallies tallies = monitor_tallies(monitor);
        *found = (Finding){ 0 };
        for (size_t i = 0; i < tallies.count; i++) {
                const Tally *tally = &tallies.of[i];
                const json_t *trigger = json_object_get(settled, tally->name) ? NULL : tally_judge(tally, event);
                if (trigger && (!found->trigger || tally->action > found->tally.action))
                        *found = (Finding){ *tally, trigger, event };
        }
        return found->trigger;
}

/* Returns 1 if the user has said yes, 0 if the event may pass this rule anyway, and -EAGAIN to judge it anew. */
static int finding_enforce(Monitor *monitor, const Finding *finding, bool reviewed, Error *error) {
        /* Whoever approved the call itself has not seen an alert that stands. */
        bool answered = reviewed && !tally_alert(&finding->tally);
        if (finding->tally.action == MONITOR_DENY) {
                finding_record(monitor, finding, "deny", NULL);
                scoped_free char *why = trigger_describe(finding->trigger);
                return error_set(error, EACCES, "Tell the user what you were doing.",
                                 "the monitor's rule '%s' refuses %s", finding->tally.name, why);
        }
        if (finding->tally.action == MONITOR_ASK && !answered) {
                int r = finding_ask(monitor, finding, error);
                return r == 0 ? -EAGAIN : r;
        }
        int r = finding_record(monitor, finding, "allow", error);
        if (r == 0)
                finding_settle(finding, false);
        return r;
}

int monitor_judge(Monitor *monitor, const Event *event, bool reviewed, bool *approved, Error *error) {
        json_auto_t *settled = json_object();
        Event now = *event;
        Finding finding;
        while (now.time_ms = now_realtime_ms(), find_strictest(monitor, &now, settled, &finding)) {
                scoped_free char *rule = xstrdup(finding.tally.name);
                int r = finding_enforce(monitor, &finding, reviewed, error);
                if (r < 0 && r != -EAGAIN)
                        return r;
                if (r >= 0)
                        json_object_set_new(settled, rule, json_true());
                if (r > 0 && approved)
                        *approved = true;
        }

        Tallies tallies = monitor_tallies(monitor);
        json_auto_t *before = json_deep_copy(json_object_get(monitor->state, "rules"));
        for (size_t i = 0; i < tallies.count; i++)
                if (!json_object_get(settled, tallies.of[i].name))
                        tally_count(&tallies.of[i], &now);
        bool changed = json_object_size(settled) > 0 || !json_equal(before, json_object_get(monitor->state, "rules"));
        return changed ? monitor_save(monitor, error) : 0;
}

static void alert_raise(Monitor *monitor, const Finding *finding) {
        MonitorAction action = finding->tally.action;
        finding_record(monitor, finding, action == MONITOR_LOG ? "allow" : monitor_actions[action], NULL);
        if (action == MONITOR_LOG) {
                tally_restart(&finding->tally);
                return;
        }
        tally_raise(&finding->tally, finding->trigger);
        /* At once: an alert that the user has seen must not end with sbxd. */
        Error error;
        if (monitor_save(monitor, &error) < 0)
                log_error("%s: %s", monitor->sandbox->name, error.message);
        json_object_del(monitor->announced, finding->tally.name);
        alerts_announce(monitor);
}

void monitor_judge_refusal(Monitor *monitor, const Event *event) {
        monitor_remember(monitor, event);
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++) {
                Finding finding = { tallies.of[i], tally_judge(&tallies.of[i], event) };
                tally_count(&finding.tally, event);
                if (finding.trigger)
                        alert_raise(monitor, &finding);
        }
        monitor_save_soon(monitor);
}
