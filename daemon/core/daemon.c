#include "daemon/core/daemon.h"

#include <stdio.h>

#include "proto/limits.h"
#include "proto/units.h"

const char *const event_types[] = {
        "request.opened", "request.closed", "sandbox.changed", "sandbox.removed", "session.ended", "audit", NULL,
};

void caller_progress(const Caller *caller, const char *format, ...) {
        RpcPeer *peer = caller->progress ? rpc_call_peer(caller->progress) : NULL;
        if (!peer || rpc_peer_unsent_bytes(peer) > LIMIT_UNREAD_EVENT_BYTES / 2)
                return;

        char message[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof(message), format, arguments);
        va_end(arguments);
        text_make_utf8(message);
        rpc_notify(peer, "progress", json_pack("{sO? ss}", "id", rpc_call_id(caller->progress), "message", message));
}

int daemon_sync(Daemon *daemon, Error *error) {
        uint64_t flush = store_flush_begin(daemon->store);
        int r = off_loop(store_sync(daemon->store, error));
        if (r == 0)
                store_flush_end(daemon->store, flush);
        return r;
}

void events_subscribe(Daemon *daemon, Subscriber *subscriber) {
        if (!subscriber->subscribed)
                LIST_INSERT_HEAD(&daemon->subscribers, subscriber, link);
        subscriber->subscribed = true;
}

void events_unsubscribe(Subscriber *subscriber) {
        if (subscriber->subscribed)
                LIST_REMOVE(subscriber, link);
        subscriber->subscribed = false;
}

void events_emit(Daemon *daemon, uid_t owner, const char *sandbox, const char *type, json_t *members) {
        json_auto_t *owned = members, *event = json_pack("{ss ss?}", "type", type, "sandbox", sandbox);
        json_object_update(event, owned);

        Subscriber *subscriber;
        LIST_FOREACH(subscriber, &daemon->subscribers, link)
                if (subscriber->owner == owner)
                        subscriber->deliver(subscriber, event);
}

json_t *json_time(uint64_t realtime_ms) {
        return realtime_ms ? json_string(time_format(realtime_ms).text) : json_null();
}
