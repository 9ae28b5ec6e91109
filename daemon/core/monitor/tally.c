#include "daemon/core/monitor/tally.h"

#include <string.h>

#include "proto/limits.h"

const char *target_shorten(const char *target) {
        size_t size = strlen(target);
        target += size - MIN(size, LIMIT_MONITOR_TARGET_BYTES);
        while (((uint8_t)*target & 0xc0) == 0x80)
                target++;
        return target;
}

json_t *member_object(json_t *object, const char *key) {
        if (!json_is_object(json_object_get(object, key)))
                json_object_set_new(object, key, json_object());
        return json_object_get(object, key);
}

bool trigger_excepts(const json_t *trigger, const char *hosts) {
        const json_t *except = json_object_get(trigger, "except");
        for (size_t i = 0; i < json_array_size(except); i++)
                if (streq(json_string_value(json_array_get(except, i)), hosts))
                        return true;
        return false;
}

const json_t *tally_alert(const Tally *tally) {
        const json_t *when = json_object_get(tally->rule, "when");
        for (size_t i = 0; tally->action != MONITOR_LOG && i < json_array_size(when); i++)
                if (streq(json_get_string(json_array_get(when, i), "key"), json_get_string(tally->counted, "alert")))
                        return json_array_get(when, i);
        return NULL;
}

bool tally_is_armed(const Tally *tally, const json_t *trigger, uint64_t now_ms) {
        const char *after = json_get_string(trigger, "after");
        if (!after || streq(after, AFTER_ALERT))
                return !after || tally_alert(tally);
        uint64_t last = json_get_uint(tally->seen, after), within = json_get_uint(trigger, "within");
        return last && (!within || now_ms <= last + within);
}

const json_t *tally_passes(const Tally *tally) {
        return tally->action == MONITOR_DENY ? NULL : json_object_get(tally->counted, "passes");
}

static bool has_pass(const Tally *tally, const Event *event) {
        const json_t *pass = json_object_get(tally_passes(tally), target_shorten(event->target));
        uint64_t until = (uint64_t)json_integer_value(pass);
        return pass && (!until || event->time_ms < until);
}

static bool applies(const Tally *tally, const json_t *trigger, const Event *event) {
        if (!streq(json_get_string(trigger, "event"), event->kind) || !tally_is_armed(tally, trigger, event->time_ms))
                return false;
        if ((event->model && trigger_excepts(trigger, "model")) ||
            (event->remote && trigger_excepts(trigger, "remote")))
                return false;
        /* An alert is raised once, and what a target was let do before it does not hold while it stands. */
        if (tally_alert(tally))
                return !event_is_refusal(event->kind);
        return !has_pass(tally, event);
}

/* NULL if none is running. */
static json_t *count_of(const Tally *tally, const json_t *trigger, uint64_t now_ms) {
        json_t *count = json_object_get(json_object_get(tally->counted, "counts"), json_get_string(trigger, "key"));
        uint64_t period = json_get_uint(trigger, "period");
        return period && now_ms > json_get_uint(count, "since") + period ? NULL : count;
}

static uint64_t weight(const json_t *trigger, const json_t *count, const Event *event) {
        if (!json_get_bool(trigger, "distinct"))
                return event->amount;
        return !json_object_get(json_object_get(count, "targets"), target_shorten(event->target));
}

static uint64_t room_in(const json_t *trigger, const json_t *count) {
        uint64_t over = json_get_uint(trigger, "over");
        return over - MIN(json_get_uint(count, "total"), over);
}

const json_t *tally_judge(const Tally *tally, const Event *event) {
        const json_t *when = json_object_get(tally->rule, "when");
        for (size_t i = 0; i < json_array_size(when); i++) {
                const json_t *trigger = json_array_get(when, i), *count = count_of(tally, trigger, event->time_ms);
                if (applies(tally, trigger, event) && weight(trigger, count, event) > room_in(trigger, count))
                        return trigger;
        }
        return NULL;
}

uint64_t tally_room(const Tally *tally, const Event *event) {
        const json_t *when = json_object_get(tally->rule, "when");
        uint64_t room = UINT64_MAX;
        for (size_t i = 0; i < json_array_size(when); i++) {
                const json_t *trigger = json_array_get(when, i);
                if (applies(tally, trigger, event))
                        room = MIN(room, room_in(trigger, count_of(tally, trigger, event->time_ms)));
        }
        return room;
}

void tally_count(const Tally *tally, const Event *event) {
        const json_t *when = json_object_get(tally->rule, "when");
        for (size_t i = 0; i < json_array_size(when); i++) {
                const json_t *trigger = json_array_get(when, i);
                if (!applies(tally, trigger, event))
                        continue;
                json_t *count = count_of(tally, trigger, event->time_ms);
                if (!count) {
                        count = json_pack("{sI}", "since", (json_int_t)event->time_ms);
                        json_object_set_new(member_object(tally->counted, "counts"), json_get_string(trigger, "key"),
                                            count);
                }
                uint64_t total = json_get_uint(count, "total") + weight(trigger, count, event);
                json_object_set_new(count, "total", json_integer((json_int_t)total));
                if (json_get_bool(trigger, "distinct"))
                        json_object_set_new(member_object(count, "targets"), target_shorten(event->target),
                                            json_true());
        }
}

void tally_raise(const Tally *tally, const json_t *trigger) {
        json_object_set(tally->counted, "alert", json_object_get(trigger, "key"));
}

void tally_restart(const Tally *tally) {
        json_object_del(tally->counted, "counts");
        json_object_del(tally->counted, "alert");
}

void tally_pass(const Tally *tally, const char *target, uint64_t until_ms) {
        json_t *passes = member_object(tally->counted, "passes");
        json_object_del(passes, target_shorten(target));
        json_object_set_new(passes, target_shorten(target), json_integer((json_int_t)until_ms));
        if (json_object_size(passes) > LIMIT_MONITOR_TARGETS)
                json_object_del(passes, json_object_iter_key(json_object_iter(passes)));
}

void tally_pass_counted(const Tally *tally) {
        const char *key, *target;
        json_t *count, *unused;
        json_object_foreach(json_object_get(tally->counted, "counts"), key, count)
                json_object_foreach(json_object_get(count, "targets"), target, unused)
                        tally_pass(tally, target, 0);
}
