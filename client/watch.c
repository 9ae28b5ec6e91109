#include "client/watch.h"

#include "client/print.h"

#define RECONNECT_MS 500

static void disconnect(Watch *watch) {
        link_close(watch->link);
        watch->reconnect_at = now_monotonic_ms() + RECONNECT_MS;
        json_array_clear(watch->waiting);
        json_object_clear(watch->announced);
        if (watch->signal_id)
                watch->undelivered = watch->signal;
        watch->signal_id = 0;
}

static void subscribe(Watch *watch) {
        json_t *params = json_pack("{ss* s[sss]}", "sandbox", watch->sandbox, "types", "request.opened",
                                   "request.closed", "session.ended");
        watch->reconnect_at = 0;
        if (link_send(watch->link, "events.subscribe", params, NULL) < 0 ||
            link_send(watch->link, "request.list", json_pack("{ss*}", "sandbox", watch->sandbox), NULL) < 0)
                disconnect(watch);
        watch->list_id = watch->link->last_id;
}

void watch_start(Watch *watch, Link *link, const char *sandbox, const char *session) {
        *watch = (Watch){ .link = link,
                          .sandbox = sandbox,
                          .session = session,
                          .waiting = json_array(),
                          .announced = json_object(),
                          .ended_status = -1 };
        subscribe(watch);
}

void watch_clear(Watch *watch) {
        json_decref(ptr_move(&watch->waiting));
        json_decref(ptr_move(&watch->announced));
}

static size_t position_of(const Watch *watch, const char *id) {
        size_t i;
        json_t *request;
        json_array_foreach(watch->waiting, i, request)
                if (streq(text_of(request, "id"), id))
                        break;
        return i;
}

const json_t *watch_find(const Watch *watch, const char *id) {
        return json_array_get(watch->waiting, position_of(watch, id));
}

void watch_forget(Watch *watch, const char *id) {
        json_object_del(watch->announced, id);
        json_array_remove(watch->waiting, position_of(watch, id));
}

static void remember(Watch *watch, json_t *request) {
        if (!watch_find(watch, text_of(request, "id")))
                json_array_append(watch->waiting, request);
}

const json_t *watch_next_new(Watch *watch) {
        size_t i;
        json_t *request;
        json_array_foreach(watch->waiting, i, request)
                if (!json_object_get(watch->announced, text_of(request, "id"))) {
                        json_object_set_new(watch->announced, text_of(request, "id"), json_true());
                        return request;
                }
        return NULL;
}

static void take_event(Watch *watch, const json_t *event) {
        const char *type = text_of(event, "type");
        const json_t *session = json_object_get(event, "session");
        if (streq(type, "request.opened"))
                remember(watch, json_object_get(event, "request"));
        else if (streq(type, "request.closed"))
                watch_forget(watch, text_of(event, "id"));
        else if (streq(type, "session.ended") && streq(text_of(session, "id"), watch->session) &&
                 json_is_integer(json_object_get(session, "status")))
                watch->ended_status = (int)MIN(json_get_uint(session, "status"), UINT8_MAX);
}

static void take_message(Watch *watch, const json_t *message) {
        json_int_t id = json_integer_value(json_object_get(message, "id"));
        json_t *result = json_object_get(message, "result"), *request;
        size_t i;

        if (streq(text_of(message, "method"), "event")) {
                take_event(watch, json_object_get(message, "params"));
        } else if (id == watch->list_id) {
                json_array_foreach(result, i, request)
                        remember(watch, request);
        } else if (id != 0 && id == watch->signal_id) {
                watch->undelivered = result ? 0 : watch->signal;
                watch->signal_id = 0;
        }
}

void watch_update(Watch *watch, bool readable) {
        if (watch->reconnect_at) {
                if (now_monotonic_ms() >= watch->reconnect_at)
                        subscribe(watch);
                return;
        }

        int r = readable ? link_receive(watch->link, NULL) : -EAGAIN;
        for (json_t *message; r >= 0 && (r = link_next(watch->link, &message, NULL)) > 0; json_decref(message))
                take_message(watch, message);
        if (r < 0 && readable)
                disconnect(watch);
}

void watch_signal(Watch *watch, int number) {
        if (watch->reconnect_at) {
                watch->undelivered = number;
                return;
        }
        json_t *params =
                json_pack("{ss ss si}", "sandbox", watch->sandbox, "session", watch->session, "signal", number);
        int r = link_send(watch->link, "session.kill", params, NULL);
        watch->signal = number;
        watch->signal_id = watch->link->last_id;
        if (r < 0)
                disconnect(watch);
}
