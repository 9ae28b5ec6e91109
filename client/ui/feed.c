#include "client/ui/feed.h"

#include "client/print.h"
#include "proto/limits.h"

#define RECONNECT_MS 500
#define REFRESH_MS 2000 /* a disk grows without an event */
#define ASK_AGAIN_MS 100
#define STUCK_MS 5000

static void mark_stale(Feed *feed) {
        for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
                feed->queries[topic].stale = true;
        feed->refresh_at = now_monotonic_ms() + REFRESH_MS;
}

/* Requests come back under other ids, so they are forgotten. */
static void disconnect(Feed *feed) {
        link_close(feed->link);
        feed->reconnect_at = now_monotonic_ms() + RECONNECT_MS;
        feed->loaded = false;
        json_array_clear(feed->requests);
        for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
                feed->queries[topic] = (Query){ 0 };
}

static void subscribe(Feed *feed) {
        feed->reconnect_at = 0;
        if (link_send(feed->link, "events.subscribe", NULL, &feed->problem) < 0) {
                disconnect(feed);
                return;
        }
        json_array_clear(feed->log);
        feed->seeking = true;
        feed->log_after = feed->log_past = 0;
        mark_stale(feed);
}

void feed_start(Feed *feed, Link *link) {
        *feed = (Feed){ .link = link, .sandboxes = json_array(), .requests = json_array(), .log = json_array() };
        subscribe(feed);
}

void feed_clear(Feed *feed) {
        json_decref(feed->sandboxes);
        json_decref(feed->requests);
        json_decref(feed->log);
        json_decref(feed->detail);
        free(feed->selected);
        *feed = (Feed){ 0 };
}

static size_t position_in(const json_t *list, const char *key, const char *value) {
        size_t i;
        json_t *item;
        json_array_foreach(list, i, item)
                if (streq(text_of(item, key), value))
                        break;
        return i;
}

size_t feed_position(const Feed *feed) {
        return position_in(feed->sandboxes, "name", feed->selected);
}

json_t *feed_request(const Feed *feed, const char *id) {
        return json_array_get(feed->requests, position_in(feed->requests, "id", id));
}

const json_t *feed_detail(const Feed *feed) {
        return feed->selected && streq(text_of(feed->detail, "name"), feed->selected) ? feed->detail : NULL;
}

void feed_select(Feed *feed, const char *name) {
        scoped_free char *before = feed->selected;
        feed->selected = xstrdup(name);
        feed->queries[TOPIC_DETAIL] = (Query){ .stale = true };
        /* A list that is under way could be from before the sandbox was made. */
        if (name && feed_position(feed) == json_array_size(feed->sandboxes))
                feed->queries[TOPIC_SANDBOXES] = (Query){ .stale = true };
}

/* The log can only be read forwards, so its end is found by doubling and then halving. */
static uint64_t log_probe(const Feed *feed) {
        return feed->log_past ? feed->log_after + (feed->log_past - feed->log_after) / 2
                              : 2 * feed->log_after + LIMIT_DASHBOARD_LOG_ROWS;
}

static void take_probe(Feed *feed, const json_t *page) {
        bool more = json_array_size(json_object_get(page, "rows")) > 0 || json_get_uint(page, "next") > 0;
        *(more ? &feed->log_after : &feed->log_past) = log_probe(feed);
        if (feed->log_past && feed->log_past - feed->log_after <= LIMIT_DASHBOARD_LOG_ROWS) {
                feed->seeking = false;
                feed->log_after -= MIN(feed->log_after, LIMIT_DASHBOARD_LOG_ROWS);
        }
        feed->queries[TOPIC_LOG] = (Query){ .stale = true };
}

static void take_log(Feed *feed, json_t *page) {
        size_t i;
        json_t *row;
        json_array_foreach(json_object_get(page, "rows"), i, row) {
                json_array_append(feed->log, row);
                feed->log_after = json_get_uint(row, "seq");
                if (json_array_size(feed->log) > LIMIT_DASHBOARD_LOG_ROWS)
                        json_array_remove(feed->log, 0);
        }
        if (json_get_uint(page, "next") > 0) {
                feed->log_after = json_get_uint(page, "next");
                feed->queries[TOPIC_LOG] = (Query){ .stale = true };
        }
}

static void replace(json_t **kept, json_t *value) {
        json_decref(*kept);
        *kept = json_incref(value);
}

static void take_requests(Feed *feed, json_t *requests) {
        size_t i;
        json_t *request;
        json_array_foreach(requests, i, request)
                feed->has_new_request |= !feed_request(feed, text_of(request, "id"));
        replace(&feed->requests, requests);
}

static void take_sandboxes(Feed *feed, json_t *sandboxes) {
        size_t before = feed_position(feed), count = json_array_size(sandboxes);
        replace(&feed->sandboxes, sandboxes);
        feed->loaded = true;
        feed->problem.code = 0;
        if (feed_position(feed) == count)
                feed_select(feed, json_get_string(json_array_get(sandboxes, MIN(before, count - 1)), "name"));
}

static void take_answer(Feed *feed, Topic topic, json_t *result) {
        if (topic == TOPIC_REQUESTS)
                take_requests(feed, result);
        else if (topic == TOPIC_SANDBOXES)
                take_sandboxes(feed, result);
        else if (topic == TOPIC_DETAIL)
                replace(&feed->detail, result);
        else if (feed->seeking)
                take_probe(feed, result);
        else
                take_log(feed, result);
}

static void take_message(Feed *feed, const json_t *message) {
        json_int_t id = json_integer_value(json_object_get(message, "id"));
        json_t *result = json_object_get(message, "result"), *refusal = json_object_get(message, "error");
        if (streq(text_of(message, "method"), "event"))
                mark_stale(feed);
        for (Topic topic = 0; id != 0 && topic < TOPIC_COUNT; topic++) {
                if (feed->queries[topic].id != id)
                        continue;
                feed->queries[topic].id = 0;
                if (result)
                        take_answer(feed, topic, result);
        }
        /* The selected sandbox may just have been removed. */
        if (refusal && !streq(text_of(json_object_get(refusal, "data"), "kind"), error_kind(ENOENT)))
                rpc_error_from_json(refusal, &feed->problem);
}

static int ask_about(Feed *feed, Topic topic) {
        static const char *const methods[] = { "request.list", "sandbox.list", "sandbox.get", "audit.list" };
        json_t *params = NULL;
        if (topic == TOPIC_DETAIL)
                params = json_pack("{ss}", "sandbox", feed->selected);
        else if (topic == TOPIC_LOG && feed->seeking)
                params = json_pack("{sI si}", "after", (json_int_t)log_probe(feed), "limit", 1);
        else if (topic == TOPIC_LOG)
                params = json_pack("{sI}", "after", (json_int_t)feed->log_after);
        int r = link_send(feed->link, methods[topic], params, &feed->problem);
        feed->queries[topic] = (Query){ .id = feed->link->last_id, .asked_at = now_monotonic_ms() };
        return r;
}

static uint64_t due_at(const Feed *feed, Topic topic) {
        const Query *query = &feed->queries[topic];
        bool wanted = query->stale && !query->id && (topic != TOPIC_DETAIL || feed->selected);
        return wanted ? query->asked_at + ASK_AGAIN_MS : UINT64_MAX;
}

uint64_t feed_deadline(const Feed *feed) {
        uint64_t first = feed->refresh_at;
        for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
                first = MIN(first, due_at(feed, topic));
        return feed->reconnect_at ? feed->reconnect_at : first;
}

bool feed_is_stuck(const Feed *feed) {
        for (Topic topic = 0; topic < TOPIC_COUNT; topic++)
                if (feed->queries[topic].id && now_monotonic_ms() > feed->queries[topic].asked_at + STUCK_MS)
                        return true;
        return false;
}

void feed_update(Feed *feed, bool readable) {
        uint64_t now = now_monotonic_ms();
        if (feed->reconnect_at) {
                if (now >= feed->reconnect_at)
                        subscribe(feed);
                return;
        }

        int r = readable ? link_receive(feed->link, &feed->problem) : 0;
        for (json_t *message; r >= 0 && (r = link_next(feed->link, &message, &feed->problem)) > 0; json_decref(message))
                take_message(feed, message);
        if (now >= feed->refresh_at)
                mark_stale(feed);
        for (Topic topic = 0; r >= 0 && topic < TOPIC_COUNT; topic++)
                if (now >= due_at(feed, topic))
                        r = ask_about(feed, topic);
        if (r < 0)
                disconnect(feed);
}
