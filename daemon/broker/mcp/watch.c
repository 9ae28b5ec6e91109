/* A server's word that its tools have changed is only a hint to list and compare them. So is a new session, and a new
 * stream: nothing is lost while nobody listens, and a server that cries wolf bothers no agent. */
#include "daemon/broker/mcp/watch.h"

#include "daemon/broker/mcp/exchange.h"
#include "daemon/broker/mcp/message.h"
#include "daemon/broker/mcp/tools.h"

#define LOOK_PAUSE_MS 500
#define RETRY_MIN_MS 1000
#define RETRY_MAX_MS 300000

typedef struct Watch {
        Instance *instance;
        Caller *caller;
        Session *session;
        Exchange *stream;
        unsigned hints; /* that were looked into */
        bool unsure;
        uint64_t look_at, retry_at, retry_ms, stream_opened;
} Watch;

static void watch_let_go(Watch *watch) {
        exchange_free(ptr_move(&watch->stream));
        session_unref(ptr_move(&watch->session));
}

static void retry_later(Watch *watch) {
        watch->retry_ms = MIN(MAX(2 * watch->retry_ms, RETRY_MIN_MS), RETRY_MAX_MS);
        watch->retry_at = now_monotonic_ms() + watch->retry_ms;
}

static bool may_retry(const Watch *watch) {
        return now_monotonic_ms() >= watch->retry_at;
}

static int session_find(Watch *watch, Error *error) {
        watch_let_go(watch);
        watch->unsure = true;
        watch->session = instance_session_if_open(watch->instance);
        if (watch->session || !watch->caller->server.url || !may_retry(watch))
                return 0;
        return instance_session(watch->instance, watch->caller, &watch->session, error);
}

/* A stdio server with a handshake just speaks. */
static bool wants_stream(const Watch *watch) {
        const Session *session = watch->session;
        return session && !watch->stream && session->announces && (session->stateless || !session->process);
}

static int stream_open(Watch *watch, Error *error) {
        json_auto_t *params = json_pack("{s{sb}}", "notifications", "toolsListChanged", true);
        Request request = { watch->session->stateless ? "subscriptions/listen" : NULL, params };
        watch->stream_opened = now_monotonic_ms();
        return exchange_open(watch->caller, watch->session, &request, &watch->stream, error);
}

static bool wants_look(const Watch *watch) {
        return watch->session && (watch->unsure || watch->hints != watch->session->hints);
}

static int look(Watch *watch, Error *error) {
        json_auto_t *tools = NULL;
        watch->hints = watch->session->hints;
        int r = tools_list_on(watch->instance, watch->caller, watch->session, &tools, error);
        watch->unsure = r < 0;
        watch->look_at = now_monotonic_ms() + (r < 0 ? MAX(watch->retry_ms, RETRY_MIN_MS) : LOOK_PAUSE_MS);
        return r;
}

static int patience_ms(const Watch *watch) {
        uint64_t now = now_monotonic_ms(), until = now + RETRY_MAX_MS;
        if (wants_look(watch))
                until = MIN(until, watch->look_at);
        if (wants_stream(watch) || (!watch->session && watch->caller->server.url))
                until = MIN(until, watch->retry_at);
        return until > now ? (int)(until - now) : 0;
}

static int stream_read(Watch *watch, Error *error) {
        json_auto_t *message = NULL;
        int r = exchange_next(watch->stream, patience_ms(watch), &message, error);
        watch->unsure |= message_is(message, "notifications/subscriptions/acknowledged");
        if (r >= 0 && !message_is_answer(message))
                return 0;

        exchange_free(ptr_move(&watch->stream));
        if (now_monotonic_ms() - watch->stream_opened > watch->retry_ms)
                watch->retry_ms = 0;
        watch->unsure = true;
        return r < 0 ? r : error_set(error, ECONNRESET, NULL, "the server ended the subscription");
}

static int step(Watch *watch, Error *error) {
        int r = session_is_usable(watch->session) ? 0 : session_find(watch, error);
        watch->caller->deadline = NO_DEADLINE;
        if (r < 0)
                return r;
        if (wants_stream(watch) && may_retry(watch))
                return stream_open(watch, error);
        if (wants_look(watch) && now_monotonic_ms() >= watch->look_at)
                return look(watch, error);
        return watch->stream ? stream_read(watch, error) : caller_wait(watch->caller, patience_ms(watch), error);
}

int tools_watch(Instance *instance, Caller *caller, Error *error) {
        __attribute__((cleanup(watch_let_go))) Watch watch = { instance, caller };
        /* Else a list that differs each time would be read without a pause. */
        watch.look_at = now_monotonic_ms() + LOOK_PAUSE_MS;
        for (unsigned reported = instance_changes_reported(instance); !instance_report_change(instance, reported);) {
                int r = step(&watch, error);
                if (r == -EACCES || r == -ECANCELED || r == -ENOTCONN)
                        return r;
                if (r < 0)
                        retry_later(&watch);
        }
        return 0;
}
