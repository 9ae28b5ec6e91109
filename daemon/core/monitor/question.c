/* What the user sees of a finding: a row in the audit log, or a request, each with the chain of events behind it. What
 * an alert holds waits for the alert's own request, so one answer settles both. */
#include <string.h>

#include "daemon/core/monitor/private.h"
#include "daemon/core/request.h"
#include "proto/log.h"

static bool is_alert(const Finding *finding) {
        return !finding->event || streq(json_get_string(finding->trigger, "after"), AFTER_ALERT);
}

static bool is_upload(const Event *event) {
        return event && streq(event->kind, EVENT_UPLOAD);
}

static char *summary_make(const Finding *finding) {
        scoped_free char *why = trigger_describe(finding->trigger);
        if (!finding->event)
                return xasprintf("The rule '%s' has counted %s.", finding->tally.name, why);
        scoped_free char *what = event_describe(finding->event);
        return xasprintf("It wants to %s. That is %s (rule '%s').", what, why, finding->tally.name);
}

static json_t *chain_of(Monitor *monitor, const Finding *finding) {
        return chain_behind(json_object_get(monitor->state, "history"), finding->trigger);
}

static char *story_make(const char *summary, const json_t *chain) {
        char *story = xstrdup(summary);
        for (size_t i = 0; i < json_array_size(chain); i++) {
                scoped_free char *start = story;
                story = xasprintf("%s%s %s", start,
                                  i ? ";" : " Before it:", json_get_string(json_array_get(chain, i), "text"));
        }
        return story;
}

int finding_record(Monitor *monitor, const Finding *finding, const char *decision, Error *error) {
        json_auto_t *chain = chain_of(monitor, finding);
        scoped_free char *summary = summary_make(finding), *story = story_make(summary, chain);
        scoped_free char *by = xasprintf("rule %s", finding->tally.name);
        const Event *event = finding->event;
        AuditEntry entry = {
                "monitor", event ? event->kind : "alert", event ? event->target : finding->tally.name, decision, by,
                story
        };
        Error failure;
        int r = audit_record_many(monitor->sandbox, &entry, 1, &failure);
        if (r < 0 && !error)
                log_error("%s: %s", monitor->sandbox->name, failure.message);
        return r < 0 ? error_copy(error, &failure) : 0;
}

void finding_settle(const Finding *finding, bool keep) {
        const Tally *tally = &finding->tally;
        if (is_alert(finding) && keep)
                tally_pass_counted(tally);
        else if (!is_alert(finding) && (keep || is_upload(finding->event)))
                tally_pass(tally, finding->event->target,
                           keep ? 0 : now_realtime_ms() + UINT64_C(1000) * LIMIT_MONITOR_PASS_SECONDS);
        tally_restart(tally);
}

static void details_free(void *details) {
        json_decref(details);
}

static json_t *describe(const Request *request) {
        return json_incref(request->details);
}

static int answer_check(const json_t *details, const Answer *answer, Error *error) {
        if (answer->read_only)
                return error_set(error, EINVAL, "Approve it as it is, or deny it.",
                                 "the monitor's question cannot be approved read-only");
        if (answer->always || (answer->keep && !json_get_bool(details, "can_keep")))
                return error_set(error, EINVAL, "`sbxctl monitor NAME RULE=log` stops a rule from asking.",
                                 "this question of the rule '%s' cannot be approved with %s",
                                 json_get_string(details, "rule"), answer->always ? "--always" : "--keep");
        return 0;
}

static int approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        Monitor *monitor = monitor_find(request->sandbox);
        const json_t *details = request->details;
        const char *rule = json_get_string(details, "rule"), *scope = answer->keep ? "sandbox" : "once";
        Event event = { json_get_string(details, "event"), request->target };
        Finding finding = { .event = json_get_bool(details, "alert") ? NULL : &event };
        if (!monitor_find_tally(monitor, rule, &finding.tally) || finding.tally.action == MONITOR_DENY)
                return error_set(error, EBUSY, NULL, "the rule '%s' no longer asks", rule);

        int r = answer_check(details, answer, error);
        if (r == 0)
                r = audit_record(request->sandbox,
                                 &(AuditEntry){ "monitor", "request", request->target, "allow", "user", scope }, error);
        if (r < 0)
                return r;
        finding_settle(&finding, answer->keep);
        monitor_save_soon(monitor);
        *result =
                json_pack("{sb ss ss ss}", "granted", true, "monitor", rule, "target", request->target, "scope", scope);
        return 0;
}

static const RequestKind alert_kind = { "monitor", approve, describe, details_free };
static const RequestKind hold_kind = { "monitor", approve, describe, details_free, .never_merged = true };

static json_t *details_make(Monitor *monitor, const Finding *finding) {
        const Event *event = finding->event;
        scoped_free char *summary = summary_make(finding);
        bool can_keep = !event || is_upload(event) || streq(event->kind, EVENT_DESTRUCTIVE_CALL);
        return json_pack("{ss ss sb so so sb ss*}", "rule", finding->tally.name, "event",
                         json_get_string(finding->trigger, "event"), "alert", !event, "summary",
                         json_sprintf("%s%s", summary, event ? "" : " What it holds back waits until you approve."),
                         "chain", chain_of(monitor, finding), "can_keep", can_keep, "arguments",
                         event ? event->arguments : NULL);
}

static int question_put(Monitor *monitor, const Finding *finding, Request **request, Error *error) {
        Sandbox *sandbox = monitor->sandbox;
        Finding shown = is_alert(finding) ? (Finding){ finding->tally, tally_alert(&finding->tally) } : *finding;
        const Event *event = shown.event;
        if (!sandbox->machine || sandbox->machine->halting || task_is_cancelled())
                return error_set(error, ECANCELED, NULL, "it was given up");
        /* With a part cut off, the user would approve what they have not seen. */
        if (event && event->arguments && strlen(event->arguments) > LIMIT_TOOL_QUESTION_BYTES)
                return error_set(error, EMSGSIZE, "Make them shorter.",
                                 "the monitor holds this call, and its arguments are longer than the %d bytes that the "
                                 "user can be shown",
                                 LIMIT_TOOL_QUESTION_BYTES);

        Question question = { event ? &hold_kind : &alert_kind, 0, event ? event->target : shown.tally.name,
                              event ? event->kind : "alert" };
        bool fresh;
        int r = request_enter(sandbox, &question, request, &fresh, error);
        if (r < 0 || !fresh)
                return r;
        (*request)->details = details_make(monitor, &shown);
        if (event)
                finding_record(monitor, &shown, "ask", NULL);
        request_announce(*request, question.asked);
        return 0;
}

/* The user may also answer by changing the rule, or by approving another question of it. */
static bool is_moot(Monitor *monitor, const char *rule, const Event *event) {
        Tally tally;
        return !monitor_find_tally(monitor, rule, &tally) || tally.action != MONITOR_ASK ||
               !(event ? tally_judge(&tally, event) : tally_alert(&tally));
}

/* QEMU cannot pause a VM until its file servers have answered all that they were asked. */
static bool blocks_pause(const Sandbox *sandbox, const Event *event) {
        return event && (streq(event->kind, EVENT_FILE_DELETION) || streq(event->kind, EVENT_REPOSITORY_DELETION)) &&
               sandbox->machine && sandbox->machine->switching;
}

int finding_ask(Monitor *monitor, const Finding *finding, Error *error) {
        scoped_free char *rule = xstrdup(finding->tally.name);
        const Event *event = is_alert(finding) ? NULL : finding->event;
        scoped(request_leave) Request *request = NULL;
        int r = question_put(monitor, finding, &request, error);
        if (r < 0)
                return r;

        while (!request->closed && !task_is_cancelled()) {
                if (!request->answering && is_moot(monitor, rule, event))
                        return 0;
                if (blocks_pause(monitor->sandbox, finding->event))
                        break;
                task_wait(&monitor->sandbox->changed, 0);
        }
        if (!request->result)
                return error_set(error, EACCES, "Tell the user what you were doing.",
                                 "the monitor's rule '%s' held this, and it was not approved", rule);
        /* The alert was approved, and not this event, which the rule's other triggers may still hold. */
        return event != NULL;
}

typedef struct Announcement {
        Sandbox *sandbox;
        char *rule;
} Announcement;

static void announcement_run(void *argument) {
        scoped_free Announcement *announcement = argument;
        scoped(sandbox_unref) Sandbox *sandbox = announcement->sandbox;
        scoped_free char *rule = announcement->rule;
        Monitor *monitor = monitor_find(sandbox);
        Finding finding = { 0 };
        Error logged;
        monitor_update_gate(monitor, &logged);
        if (!is_moot(monitor, rule, NULL) && monitor_find_tally(monitor, rule, &finding.tally) &&
            finding_ask(monitor, &finding, &logged) >= 0)
                monitor_update_gate(monitor, &logged);
}

void alerts_announce(Monitor *monitor) {
        Sandbox *sandbox = monitor->sandbox;
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; sandbox->machine && i < tallies.count; i++) {
                const char *rule = tallies.of[i].name, *vm = sandbox->machine->vm.id;
                if (!tally_alert(&tallies.of[i]) || streq(json_get_string(monitor->announced, rule), vm))
                        continue;
                json_object_set_new(monitor->announced, rule, json_string(vm));
                Announcement *announcement = xnew(Announcement);
                *announcement = (Announcement){ sandbox_ref(sandbox), xstrdup(rule) };
                task_start(announcement_run, announcement);
        }
}
