#include "daemon/core/monitor/chain.h"

#include <inttypes.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/units.h"

#define CLOCK_OFFSET (sizeof("2000-01-01T") - 1)

static const struct Words {
        const char *kind, *done, *wanted;
} words[] = {
        { EVENT_PRIVATE_READ, "read private data from" },
        { EVENT_OUTSIDE_CONTENT, "took in content from" },
        { EVENT_UPLOAD, "sent data to", "send more to" },
        { EVENT_FILE_DELETION, "deleted", "delete" },
        { EVENT_REPOSITORY_DELETION, "destroyed", "destroy" },
        { EVENT_DESTRUCTIVE_CALL, "made a destructive call to", "call" },
        { EVENT_REFUSAL, "was refused", "reach" },
        { EVENT_FILE_REFUSAL, "tried the hidden or protected file", "reach" },
};

static const struct Words *words_for(const char *kind) {
        size_t i = 0;
        while (i + 1 < N_ELEMENTS(words) && !streq(words[i].kind, kind))
                i++;
        return &words[i];
}

char *event_describe(const Event *event) {
        const char *verb = words_for(event->kind)->wanted;
        return event->detail ? xasprintf("%s %s (%s)", verb, event->target, event->detail)
                             : xasprintf("%s %s", verb, event->target);
}

void chain_add(json_t *history, const Event *event) {
        json_t *targets = member_object(history, event->kind);
        const char *target = target_shorten(event->target);
        uint64_t count = json_get_uint(json_object_get(targets, target), "count") + event->amount;
        json_object_del(targets, target);
        json_object_set_new(targets, target,
                            json_pack("{sI sI}", "time", (json_int_t)event->time_ms, "count", (json_int_t)count));
        if (json_object_size(targets) > LIMIT_MONITOR_CHAIN_TARGETS)
                json_object_del(targets, json_object_iter_key(json_object_iter(targets)));
}

static json_t *link_describe(const char *kind, const char *target, const json_t *entry) {
        uint64_t count = json_get_uint(entry, "count");
        ShortText time = time_format(json_get_uint(entry, "time"));
        scoped_free char *amount = streq(kind, EVENT_UPLOAD) ? xasprintf(" (%s)", size_format(count).text)
                                   : count > 1               ? xasprintf(" (%" PRIu64 " times)", count)
                                                             : xstrdup("");
        return json_pack(
                "{ss ss ss sI so}", "time", time.text, "event", kind, "target", target, "count", (json_int_t)count,
                "text",
                json_sprintf("%.8s UTC %s %s%s", time.text + CLOCK_OFFSET, words_for(kind)->done, target, amount));
}

static void links_add(json_t *chain, const json_t *history, const char *kind) {
        const char *target;
        json_t *entry;
        json_object_foreach(json_object_get(history, kind), target, entry) {
                json_t *link = link_describe(kind, target, entry);
                size_t at = json_array_size(chain);
                while (at > 0 && strcmp(json_get_string(json_array_get(chain, at - 1), "time"),
                                        json_get_string(link, "time")) > 0)
                        at--;
                json_array_insert_new(chain, at, link);
        }
}

json_t *chain_behind(const json_t *history, const json_t *trigger) {
        const char *event = json_get_string(trigger, "event"), *after = json_get_string(trigger, "after");
        bool alert = event_is_refusal(event) || streq(after, AFTER_ALERT);
        json_t *chain = json_array();
        for (size_t i = 0; i < N_ELEMENTS(words); i++)
                if (streq(words[i].kind, after) || streq(words[i].kind, event) ||
                    (alert && event_is_refusal(words[i].kind)))
                        links_add(chain, history, words[i].kind);
        return chain;
}
