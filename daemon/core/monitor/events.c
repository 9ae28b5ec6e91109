/* Turns what each gate says into events. */
#include <string.h>

#include "daemon/core/monitor/private.h"
#include "proto/log.h"
#include "proto/rule.h"

/* Long enough for the rest of an `rm -r` to fail without a question for each file. */
#define REFUSED_SWEEP_MS 3000

static int note(Sandbox *sandbox, const char *kind, const char *target, Error *error) {
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        if (r < 0)
                return r;
        bool first = !json_get_uint(json_object_get(monitor->state, "seen"), kind);
        monitor_remember(monitor, &(Event){ kind, target, 1, now_realtime_ms() });
        if (first || monitor->unsaved)
                r = monitor_save(monitor, error);
        else
                monitor_save_soon(monitor);
        return r < 0 ? r : monitor_update_gate(monitor, error);
}

int monitor_read_private(Sandbox *sandbox, const char *target, Error *error) {
        return note(sandbox, EVENT_PRIVATE_READ, target, error);
}

int monitor_note_intake(Sandbox *sandbox, json_t *from, Error *error) {
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        if (r < 0)
                return r;
        const char *target;
        json_t *time;
        json_object_foreach(from, target, time) {
                uint64_t time_ms = MIN((uint64_t)json_integer_value(time), now_realtime_ms());
                monitor_remember(monitor, &(Event){ EVENT_OUTSIDE_CONTENT, target, 1, time_ms });
        }
        monitor_save_soon(monitor);
        return 0;
}

static const char *refusal_kind(const AuditEntry *entry) {
        static const char *const gates[] = { "network", "credential", "tool", "folder", NULL };
        /* A failure on the host, a connection that has ended, and one to a port are not the guest's tries. */
        if (!streq(entry->decision, "deny") || !entry->target || streq(entry->by, "sbxd") ||
            streq(entry->action, "close") || streq(entry->action, "accept"))
                return NULL;
        return streq(entry->gate, "file")          ? EVENT_FILE_REFUSAL
               : strv_contains(gates, entry->gate) ? EVENT_REFUSAL
                                                   : NULL;
}

void monitor_observe(Sandbox *sandbox, const AuditEntry *entry, uint64_t count) {
        const char *kind = refusal_kind(entry);
        if (!kind)
                return;
        Monitor *monitor;
        Error error;
        scoped_free char *target = xstrdup(entry->target);
        text_make_utf8(target);
        if (monitor_get(sandbox, &monitor, &error) < 0)
                log_error("%s: %s", sandbox->name, error.message);
        else
                monitor_judge_refusal(monitor, &(Event){ kind, target, count, now_realtime_ms() });
}

static int judge_and_remember(Monitor *monitor, Event *event, bool reviewed, bool *approved, Error *error) {
        int r = monitor_judge(monitor, event, reviewed, approved, error);
        if (r < 0)
                return r;
        event->time_ms = now_realtime_ms();
        monitor_remember(monitor, event);
        monitor_save_soon(monitor);
        return 0;
}

static bool alert_stands(Monitor *monitor) {
        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++)
                if (tally_alert(&tallies.of[i]))
                        return true;
        return false;
}

/* What an approval covers: the .git that holds the path, or for files all. */
static char *sweep_scope(const char *path, bool repository) {
        size_t size = 0;
        for (const char *at = path; repository && (at = strcasestr(at, "/.git")); at++)
                if (strchr("/", at[strlen("/.git")]))
                        size = (size_t)(at - path) + strlen("/.git");
        return repository && !size ? xstrdup(path) : must(strndup(path, size));
}

static const json_t *sweep_running(Monitor *monitor, const char *kind, const char *scope) {
        const json_t *sweep = json_object_get(monitor->sweeps, kind);
        bool granted = json_get_bool(sweep, "granted");
        if (granted && !streq(json_get_string(sweep, "scope"), scope))
                return NULL;
        uint64_t pause_ms = granted ? UINT64_C(1000) * LIMIT_MONITOR_SWEEP_SECONDS : REFUSED_SWEEP_MS;
        bool running = sweep && now_monotonic_ms() - json_get_uint(sweep, "last") <= pause_ms;
        return running && !(granted && alert_stands(monitor)) ? sweep : NULL;
}

int monitor_judge_deletion(Sandbox *sandbox, const char *path, bool repository, json_t **result, Error *error) {
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        if (r < 0)
                return r;

        Event event = { repository ? EVENT_REPOSITORY_DELETION : EVENT_FILE_DELETION, path, 1 };
        scoped_free char *scope = sweep_scope(path, repository);
        const json_t *sweep = sweep_running(monitor, event.kind, scope);
        bool granted = json_get_bool(sweep, "granted"), approved = false;
        if (!sweep) {
                r = judge_and_remember(monitor, &event, false, &approved, error);
                if (r < 0 && r != -EACCES)
                        return r;
                granted = r == 0;
        }
        if (sweep || approved || !granted)
                json_object_set_new(monitor->sweeps, event.kind,
                                    json_pack("{sb ss sI}", "granted", granted, "scope", scope, "last",
                                              (json_int_t)now_monotonic_ms()));
        *result = json_pack("{sb sb}", "granted", granted, "all", false);
        return 0;
}

int monitor_judge_tool(Sandbox *sandbox, const ToolUse *use, Error *error) {
        Monitor *monitor;
        int r = monitor_get(sandbox, &monitor, error);
        Event call = { EVENT_DESTRUCTIVE_CALL, use->target, 1, .arguments = use->arguments };
        Event upload = { EVENT_UPLOAD, use->target, strlen(use->arguments) };
        if (r == 0 && use->is_destructive)
                r = judge_and_remember(monitor, &call, use->approved, NULL, error);
        /* What the user has read is not counted. */
        if (r == 0 && use->is_open_world && !use->approved)
                r = judge_and_remember(monitor, &upload, false, NULL, error);
        return r;
}

/* The answer to a destructive call is left out, or each such call would hold the next. */
int monitor_note_tool(Sandbox *sandbox, const ToolUse *use, Error *error) {
        int r = use->is_private ? note(sandbox, EVENT_PRIVATE_READ, use->target, error) : 0;
        if (r == 0 && use->is_open_world && !use->is_destructive)
                r = note(sandbox, EVENT_OUTSIDE_CONTENT, use->target, error);
        return r;
}

static int host_event(Sandbox *sandbox, const char *host, uint16_t port, Event *event, Monitor **monitor,
                      Error *error) {
        if (!host_is_valid(host))
                return error_set(error, EINVAL, NULL, "that is not a host name");
        int r = monitor_get(sandbox, monitor, error);
        if (r == 0)
                monitor_place_host(*monitor, host, port, event);
        return r;
}

int monitor_judge_request(Sandbox *sandbox, const char *host, uint16_t port, const char *request, Error *error) {
        Monitor *monitor;
        scoped_free char *target = host_port_format(host, port);
        Event event = { EVENT_DESTRUCTIVE_CALL, target, 1, .detail = request };
        int r = host_event(sandbox, host, port, &event, &monitor, error);
        return r < 0 ? r : judge_and_remember(monitor, &event, false, NULL, error);
}

/* An allowance is counted when it is given. The last is cut to what is left, so the question comes at the limit. */
int monitor_allow_upload(Sandbox *sandbox, const char *host, uint16_t port, json_t *sent, json_t **result,
                         Error *error) {
        Monitor *monitor;
        scoped_free char *target = host_port_format(host, port);
        Event event = { EVENT_UPLOAD, target, LIMIT_MONITOR_ALLOWANCE_BYTES, now_realtime_ms() };
        int r = host_event(sandbox, host, port, &event, &monitor, error);
        if (r < 0)
                return r;

        const char *receiver;
        json_t *bytes;
        json_object_foreach(sent, receiver, bytes)
                monitor_remember(monitor, &(Event){ EVENT_UPLOAD, receiver, (uint64_t)json_integer_value(bytes),
                                                    event.time_ms });

        Tallies tallies = monitor_tallies(monitor);
        for (size_t i = 0; i < tallies.count; i++)
                event.amount = MAX(MIN(event.amount, tally_room(&tallies.of[i], &event)), 1);
        r = monitor_judge(monitor, &event, false, NULL, error);
        if (r == 0)
                r = monitor_update_gate(monitor, error);
        if (r == 0)
                *result = json_pack("{sI}", "bytes", (json_int_t)event.amount);
        return r;
}
