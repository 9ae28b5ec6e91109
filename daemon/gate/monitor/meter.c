/* One draw is under way at a time, for the connection that has waited longest. It is not withdrawn when that one ends,
 * so a client that gives up before the user has answered finds the way open when it tries again.
 *
 * A draw is charged only to the counts that do not leave its host out. So it serves only hosts with the same counts, or
 * a byte to the model would buy an allowance for anybody. */
#include "daemon/gate/monitor/meter.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/rule.h"

#define NOTE_GAP_MS 1000   /* between two notes of one connection's intake */
#define REPORT_GAP_MS 3000 /* between two reports */

struct Meters {
        Gate *gate;
        json_t *uploads, *model;

        json_t *allowances; /* bytes, by the `counts` of a meter */
        json_t *sent;       /* bytes by target, since the last draw */
        TAILQ_HEAD(, Meter) waiting;
        char *drawing, *drawing_counts; /* of the meter whose draw is under way */

        json_t *intake; /* the time by target, since the last report */
        struct event *report_gap;
};

struct Meter {
        TAILQ_ENTRY(Meter) link;
        Gate *gate;
        char *host, *target;
        uint16_t port;
        char *counts; /* for each count, '1' if it applies and else '0'. NULL if none does */
        bool waiting;
        uint64_t noted_ms;

        void (*refused)(void *userdata);
        void *owner;
        void (*wake)(void *userdata);
        void *userdata;
};

static const RpcField entry = { .type = RPC_JSON };

const RpcField meter_order_fields[] = {
        { "uploads", RPC_LIST, RPC_REQUIRED, offsetof(MeterOrders, uploads), "The counts.", .item = &entry },
        { "model", RPC_LIST, RPC_REQUIRED, offsetof(MeterOrders, model), "The model's hosts.", .item = &entry },
        { 0 },
};

static bool is_among(const Meter *meter, const json_t *hosts) {
        for (size_t i = 0; i < json_array_size(hosts); i++) {
                const json_t *host = json_array_get(hosts, i);
                uint64_t until = json_get_uint(host, "until");
                if (rule_matches(host, meter->host, meter->port) && (!until || now_realtime_ms() < until))
                        return true;
        }
        return false;
}

static char *counts_of(const Meter *meter) {
        const Meters *meters = meter->gate->meters;
        size_t size = meters ? json_array_size(meters->uploads) : 0;
        scoped_free char *counts = size ? xcalloc(size + 1, 1) : NULL;
        for (size_t i = 0; i < size; i++)
                counts[i] = is_among(meter, json_array_get(meters->uploads, i)) ? '0' : '1';
        return counts && strchr(counts, '1') ? ptr_move(&counts) : NULL;
}

/* The oldest entry may go: it says where things went, for the chain of events, or is an allowance that is paid for. */
static void map_set(json_t *map, const char *target, uint64_t value) {
        json_object_set_new(map, target, json_integer((json_int_t)value));
        if (json_object_size(map) > LIMIT_MONITOR_CHAIN_TARGETS)
                json_object_del(map, json_object_iter_key(json_object_iter(map)));
}

static void stop_waiting(Meter *meter) {
        if (meter->waiting)
                TAILQ_REMOVE(&meter->gate->meters->waiting, meter, link);
        meter->waiting = false;
}

static void wake_all(Meters *meters) {
        for (Meter *meter; (meter = TAILQ_FIRST(&meters->waiting));) {
                stop_waiting(meter);
                meter->wake(meter->userdata);
        }
}

static void on_drawn(json_t *result, const Error *error, void *userdata) {
        Meters *meters = userdata;
        scoped_free char *target = ptr_move(&meters->drawing), *counts = ptr_move(&meters->drawing_counts);
        /* The next sbxd sends its orders, which wakes them. */
        if (error && (!meters->gate->daemon || rpc_peer_has_ended(meters->gate->daemon)))
                return;

        Meter *meter, *next;
        TAILQ_FOREACH_SAFE(meter, &meters->waiting, link, next)
                if (error && streq(meter->target, target))
                        meter->refused(meter->owner);
        map_set(meters->allowances, counts, json_get_uint(meters->allowances, counts) + json_get_uint(result, "bytes"));
        wake_all(meters);
}

static void draw(Meters *meters, const Meter *meter) {
        if (meters->drawing || !meters->gate->daemon_ready)
                return;
        meters->drawing = xstrdup(meter->target);
        meters->drawing_counts = xstrdup(meter->counts);
        rpc_call(meters->gate->daemon, "monitor.upload",
                 json_pack("{ss si so}", "host", meter->host, "port", meter->port, "sent", meters->sent), -1, 0,
                 on_drawn, meters);
        meters->sent = must(json_object());
}

size_t meter_room(Meter *meter, size_t size) {
        if (!meter)
                return size;
        free(meter->counts);
        meter->counts = counts_of(meter);
        Meters *meters = meter->gate->meters;
        uint64_t room = meter->counts ? json_get_uint(meters->allowances, meter->counts) : UINT64_MAX;
        if (room > 0) {
                stop_waiting(meter);
                return MIN(size, room);
        }
        if (!meter->waiting)
                TAILQ_INSERT_TAIL(&meters->waiting, meter, link);
        meter->waiting = true;
        draw(meters, meter);
        return 0;
}

void meter_spend(Meter *meter, size_t size) {
        if (!meter || !meter->counts)
                return;
        Meters *meters = meter->gate->meters;
        uint64_t room = json_get_uint(meters->allowances, meter->counts);
        map_set(meters->allowances, meter->counts, room - MIN(size, room));
        map_set(meters->sent, meter->target, json_get_uint(meters->sent, meter->target) + size);
}

bool meter_is_waiting(const Meter *meter) {
        return meter && meter->waiting;
}

void meters_report_intake(Gate *gate) {
        Meters *meters = gate->meters;
        if (!meters || !gate->daemon_ready || json_object_size(meters->intake) == 0)
                return;
        rpc_notify(gate->daemon, "monitor.intake", json_pack("{so}", "from", meters->intake));
        meters->intake = must(json_object());
        struct timeval gap = timeval_from_ms(REPORT_GAP_MS);
        evtimer_add(meters->report_gap, &gap);
}

static void on_gap_over(evutil_socket_t fd, short what, void *userdata) {
        meters_report_intake(userdata);
}

/* The first after a quiet time goes at once, and so reaches sbxd before any call that the content has prompted. */
void meter_note_intake(Meter *meter) {
        Meters *meters = meter ? meter->gate->meters : NULL;
        if (!meters || now_monotonic_ms() - meter->noted_ms < NOTE_GAP_MS)
                return;
        meter->noted_ms = now_monotonic_ms();
        if (is_among(meter, meters->model))
                return;
        map_set(meters->intake, meter->target, now_realtime_ms());
        if (!evtimer_pending(meters->report_gap, NULL))
                meters_report_intake(meter->gate);
}

void meters_take_orders(Gate *gate, const MeterOrders *orders) {
        if (!gate->meters) {
                gate->meters = xnew(Meters);
                *gate->meters = (Meters){ .gate = gate,
                                          .allowances = must(json_object()),
                                          .sent = must(json_object()),
                                          .intake = must(json_object()),
                                          .report_gap = must(evtimer_new(gate->base, on_gap_over, gate)) };
                TAILQ_INIT(&gate->meters->waiting);
        }
        Meters *meters = gate->meters;
        json_decref(meters->uploads);
        json_decref(meters->model);
        meters->uploads = json_incref(orders->uploads);
        meters->model = json_incref(orders->model);
        meters_report_intake(gate);
        wake_all(meters);
}

Meter *meter_new(Gate *gate, const char *host, uint16_t port, void (*refused)(void *userdata), void *userdata) {
        Meter *meter = xnew(Meter);
        *meter = (Meter){ .gate = gate,
                          .host = xstrdup(host),
                          .target = host_port_format(host, port),
                          .port = port,
                          .refused = refused,
                          .owner = userdata };
        return meter;
}

void meter_on_room(Meter *meter, void (*wake)(void *userdata), void *userdata) {
        if (!meter)
                return;
        meter->wake = wake;
        meter->userdata = userdata;
}

void meter_free(Meter *meter) {
        if (!meter)
                return;
        stop_waiting(meter);
        free(meter->counts);
        free(meter->host);
        free(meter->target);
        free(meter);
}
