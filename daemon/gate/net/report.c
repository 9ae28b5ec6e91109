#include "daemon/gate/net/report.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/log.h"

#define BATCH_EVENTS 64
#define ACTION_BYTES 32
#define TARGET_BYTES 1024
#define DETAIL_BYTES 512
#define GATHER_MS 20 /* for equal events to merge */
#define RETRY_MS 1000
/* Refusals cannot be made to wait. Beyond this they are counted without their words. */
#define KEPT_MAX (2 * LIMIT_UNRECORDED_EVENTS)

struct Reports {
        Gate *gate;
        json_t *fresh;       /* events by all but their count, oldest first */
        json_t *batch;       /* the events that go next, or have gone and are not acknowledged */
        RpcPending *pending; /* the call that carries `batch` */
        struct event *timer;
        TAILQ_HEAD(, ReportWaiter) waiters;
};

static size_t reports_count(const Reports *reports) {
        return json_object_size(reports->fresh) + json_array_size(reports->batch);
}

static void send_after(Reports *reports, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        if (!reports->pending && !evtimer_pending(reports->timer, NULL))
                evtimer_add(reports->timer, &wait);
}

static void wake_waiters(Reports *reports) {
        ReportWaiter *waiter;
        while (reports_count(reports) < LIMIT_UNRECORDED_EVENTS && (waiter = TAILQ_FIRST(&reports->waiters))) {
                report_waiter_cancel(waiter);
                waiter->wake(waiter->userdata);
        }
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Reports *reports = userdata;
        reports->pending = NULL;
        if (error) {
                log_warning("sbxd did not record %zu events: %s", json_array_size(reports->batch), error->message);
                send_after(reports, RETRY_MS);
                return;
        }
        json_array_clear(reports->batch);
        send_after(reports, json_object_size(reports->fresh) >= BATCH_EVENTS ? 0 : GATHER_MS);
        wake_waiters(reports);
}

void reports_send(Reports *reports) {
        if (reports->pending || !reports->gate->daemon_ready)
                return;
        for (void *first;
             json_array_size(reports->batch) < BATCH_EVENTS && (first = json_object_iter(reports->fresh));) {
                json_array_append(reports->batch, json_object_iter_value(first));
                json_object_del(reports->fresh, json_object_iter_key(first));
        }
        if (json_array_size(reports->batch) > 0)
                reports->pending = rpc_call(reports->gate->daemon, "audit.report",
                                            json_pack("{sO}", "events", reports->batch), -1, 0, on_answer, reports);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        reports_send(userdata);
}

Reports *reports_new(Gate *gate) {
        Reports *reports = xnew(Reports);
        *reports = (Reports){ .gate = gate, .fresh = must(json_object()), .batch = must(json_array()) };
        reports->timer = must(evtimer_new(gate->base, on_timer, reports));
        TAILQ_INIT(&reports->waiters);
        return reports;
}

void reports_free(Reports *reports) {
        if (!reports)
                return;
        rpc_pending_cancel(reports->pending);
        event_free(reports->timer);
        json_decref(reports->fresh);
        json_decref(reports->batch);
        free(reports);
}

bool report_has_room(Gate *gate, ReportWaiter *waiter, void (*wake)(void *userdata), void *userdata) {
        report_waiter_cancel(waiter);
        if (reports_count(gate->reports) < LIMIT_UNRECORDED_EVENTS)
                return true;
        *waiter = (ReportWaiter){ .wake = wake, .userdata = userdata, .reports = gate->reports };
        TAILQ_INSERT_TAIL(&gate->reports->waiters, waiter, link);
        return false;
}

void report_waiter_cancel(ReportWaiter *waiter) {
        if (waiter->reports)
                TAILQ_REMOVE(&waiter->reports->waiters, waiter, link);
        waiter->reports = NULL;
}

static json_t *text_fit(const char *text, size_t max) {
        if (!text)
                return NULL;
        scoped_free char *copy = must(strndup(text, max));
        text_make_utf8(copy);
        return json_string(copy);
}

static char *key_extend(char *end, const char *text, size_t max) {
        size_t size = text ? strnlen(text, max) : 0;
        *end++ = (char)('0' + size / 64); /* its length, so that no text can pass for two */
        *end++ = (char)('0' + size % 64);
        return mempcpy(end, text ? text : "", size);
}

/* Returns false if the event would be a new one, and there are `max` already. */
static bool merge(Reports *reports, const Report *report, size_t max) {
        char key[2 * ACTION_BYTES + TARGET_BYTES + DETAIL_BYTES + 16] = { report->allowed ? '+' : '-' };
        char *end = key_extend(key + 1, report->gate, ACTION_BYTES);
        end = key_extend(end, report->action, ACTION_BYTES);
        end = key_extend(end, report->target, TARGET_BYTES);
        key_extend(end, report->detail, DETAIL_BYTES);

        json_t *count = json_object_get(json_object_get(reports->fresh, key), "count");
        if (count)
                return json_integer_set(count, json_integer_value(count) + 1) == 0;
        if (reports_count(reports) >= max)
                return false;
        json_t *event = json_pack(
                "{ss so so ss so* si}", "gate", report->gate, "action", text_fit(report->action, ACTION_BYTES),
                "target", text_fit(report->target, TARGET_BYTES), "decision", report->allowed ? "allow" : "deny",
                "detail", text_fit(report->detail, DETAIL_BYTES), "count", 1);
        json_object_set_new_nocheck(reports->fresh, key, must(event));
        return true;
}

void report_add(Gate *gate, const Report *report) {
        if (!merge(gate->reports, report, KEPT_MAX))
                merge(gate->reports,
                      &(Report){ report->gate, "overflow", "*", report->allowed, "too many events to list each" },
                      SIZE_MAX);
        send_after(gate->reports, GATHER_MS);
}
