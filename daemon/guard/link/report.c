/* What the guard decides by itself goes to sbxd's audit log, in batches, and is kept until sbxd has acknowledged it. */
#include "daemon/guard/link/link-private.h"
#include "proto/guard-link.h"
#include "proto/limits.h"

#define GATHER_MS 20 /* for equal events to merge */
#define RETRY_MS 1000
/* Refusals cannot be made to wait. Beyond this they are counted without their words. */
#define KEPT_MAX (2 * (size_t)LIMIT_UNRECORDED_EVENTS)

struct Reports {
        Link *link;
        json_t *fresh;       /* events by their JSON without the count, oldest first */
        json_t *batch;       /* the events that go next, or have gone and are not acknowledged */
        RpcPending *pending; /* the call that carries `batch` */
        struct event *timer;
        TAILQ_HEAD(, LinkWaiter) waiters;
};

static size_t reports_count(const Reports *reports) {
        return json_object_size(reports->fresh) + json_array_size(reports->batch);
}

static void send_after(Reports *reports, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        if (!reports->pending && !evtimer_pending(reports->timer, NULL))
                evtimer_add(reports->timer, &wait);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Reports *reports = userdata;
        reports->pending = NULL;
        if (error) {
                send_after(reports, RETRY_MS);
                return;
        }

        json_array_clear(reports->batch);
        if (json_object_size(reports->fresh) > 0)
                send_after(reports, json_object_size(reports->fresh) >= REPORT_BATCH_EVENTS ? 0 : GATHER_MS);
        LinkWaiter *waiter;
        while (reports_count(reports) < LIMIT_UNRECORDED_EVENTS && (waiter = TAILQ_FIRST(&reports->waiters))) {
                link_waiter_cancel(waiter);
                waiter->wake(waiter->userdata);
        }
}

void reports_send(Reports *reports) {
        if (reports->pending || !reports->link->greeted)
                return;
        for (void *first;
             json_array_size(reports->batch) < REPORT_BATCH_EVENTS && (first = json_object_iter(reports->fresh));) {
                json_array_append(reports->batch, json_object_iter_value(first));
                json_object_del(reports->fresh, json_object_iter_key(first));
        }
        if (json_array_size(reports->batch) > 0)
                reports->pending = rpc_call(reports->link->daemon, "audit.report",
                                            json_pack("{sO}", "events", reports->batch), -1, 0, on_answer, reports);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        reports_send(userdata);
}

Reports *reports_new(Link *link) {
        Reports *reports = xnew(Reports);
        *reports = (Reports){ .link = link, .fresh = must(json_object()), .batch = must(json_array()) };
        reports->timer = must(evtimer_new(link->base, on_timer, reports));
        TAILQ_INIT(&reports->waiters);
        return reports;
}

void reports_free(Reports *reports) {
        while (!TAILQ_EMPTY(&reports->waiters))
                link_waiter_cancel(TAILQ_FIRST(&reports->waiters));
        rpc_pending_cancel(reports->pending);
        event_free(reports->timer);
        json_decref(reports->fresh);
        json_decref(reports->batch);
        free(reports);
}

bool link_has_room(Link *link, LinkWaiter *waiter, void (*wake)(void *userdata), void *userdata) {
        link_waiter_cancel(waiter);
        if (reports_count(link->reports) < LIMIT_UNRECORDED_EVENTS)
                return true;
        *waiter = (LinkWaiter){ .wake = wake, .userdata = userdata, .reports = link->reports };
        TAILQ_INSERT_TAIL(&link->reports->waiters, waiter, entry);
        return false;
}

void link_waiter_cancel(LinkWaiter *waiter) {
        if (waiter->reports)
                TAILQ_REMOVE(&waiter->reports->waiters, waiter, entry);
        waiter->reports = NULL;
}

/* Returns false if the event would be a new one, and there are `max` already. */
static bool merge(Reports *reports, const LinkReport *report, size_t max) {
        json_auto_t *event = must(json_pack(
                "{ss so so ss so*}", "gate", "file", "action", link_text(report->action, REPORT_ACTION_BYTES), "target",
                link_text(report->path, REPORT_TARGET_BYTES), "decision", report->allowed ? "allow" : "deny", "detail",
                link_text(report->detail, REPORT_DETAIL_BYTES)));
        scoped_free char *key = must(json_dumps(event, JSON_COMPACT));
        if (!json_object_get(reports->fresh, key)) {
                if (reports_count(reports) >= max)
                        return false;
                json_object_set(reports->fresh, key, event);
        }
        json_t *kept = json_object_get(reports->fresh, key);
        uint64_t count = json_get_uint(kept, "count") + MAX(report->count, 1);
        json_object_set_new(kept, "count", json_integer((json_int_t)MIN(count, UINT32_MAX)));
        return true;
}

void link_report(Link *link, const LinkReport *report) {
        if (!merge(link->reports, report, KEPT_MAX))
                merge(link->reports,
                      &(LinkReport){ "overflow", "", report->allowed, "too many events to list each", report->count },
                      SIZE_MAX);
        send_after(link->reports, GATHER_MS);
}
