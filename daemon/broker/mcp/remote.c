#include "daemon/broker/mcp/remote.h"

#include <string.h>

#include "daemon/broker/mcp/events.h"
#include "daemon/broker/mcp/message.h"
#include "daemon/broker/mcp/web.h"

#define RESUME_DEFAULT_MS 1000
#define RESUME_MIN_MS 100

struct Remote {
        Caller *caller;
        Session *session;
        json_int_t id; /* of the request, or 0 */
        Web *web;      /* NULL while a stream waits to be resumed */
        uint64_t resume_at;
        bool head_seen;
        Events events;
        json_t *messages;
        Error failure; /* what follows those */
};

static WebRequest request_make(const Caller *caller, const Session *session, const char *method, const json_t *message,
                               json_t *further) {
        json_t *headers = must(json_pack("{ss ss* ss* ss* ss*}", "Accept", "application/json, text/event-stream",
                                         "Content-Type", message ? "application/json" : NULL, "MCP-Protocol-Version",
                                         session->revision, "Mcp-Session-Id", session->id, "Mcp-Method",
                                         session->stateless ? json_get_string(message, "method") : NULL));
        json_object_update(headers, further);
        json_object_update_missing(headers, caller->server.headers);
        return (WebRequest){ method, caller->server.url, headers, message,
                             json_object_size(caller->server.headers) > 0 };
}

static bool is_success(const Web *web) {
        return web->status / 100 == 2;
}

static int explain_status(const Web *web, Error *error) {
        const char *challenge = json_get_string(web->headers, "www-authenticate");
        if (web->status == 401)
                return error_set(error, EACCES, NULL, "the server wants a sign-in or another token (status 401)");
        if (web->status == 403 && challenge && strstr(challenge, "insufficient_scope"))
                return error_set(error, EIO, "The user can sign in again with `sbxctl mcp login --scope`.",
                                 "the sign-in lacks a scope that the server wants (status 403)");
        return error_set(error, EPROTO, NULL, "the server answered with status %ld%s", web->status,
                         is_success(web) ? ", but not with JSON-RPC" : "");
}

int remote_tell(Caller *caller, Session *session, const char *method, const json_t *message, Error *error) {
        WebRequest request = request_make(caller, session, method, message, NULL);
        scoped(web_free) Web *web = NULL;
        int r = web_fetch(caller, &request, 0, &web, error);
        json_decref(request.headers);
        return r < 0 || is_success(web) ? r : explain_status(web, error);
}

static int start(Remote *remote, const json_t *message, json_t *further, Error *error) {
        WebRequest request = request_make(remote->caller, remote->session, message ? "POST" : "GET", message, further);
        int r = web_start(remote->caller, &request, &remote->web, error);
        json_decref(request.headers);
        remote->head_seen = false;
        return r;
}

void remote_free(Remote *remote) {
        if (!remote)
                return;
        web_free(remote->web);
        events_clear(&remote->events);
        json_decref(remote->messages);
        free(remote);
}
DEFINE_SCOPED(Remote, remote_free);

int remote_open(Caller *caller, Session *session, const json_t *request, json_t *headers, Remote **out, Error *error) {
        scoped(remote_free) Remote *remote = xnew(Remote);
        *remote = (Remote){ caller, session, json_integer_value(json_object_get(request, "id")),
                            .messages = json_array() };
        events_init(&remote->events);
        int r = start(remote, request, headers, error);
        if (r == 0)
                *out = ptr_move(&remote);
        return r;
}

static void hint(Remote *remote) {
        remote->session->hints++;
        callers_wake(remote->caller->group);
}

static void messages_take(Remote *remote, const json_t *messages) {
        size_t i;
        json_t *message;
        json_array_foreach(messages, i, message)
                if (message_is_request(message)) {
                        json_auto_t *reply = message_reply(message);
                        remote_tell(remote->caller, remote->session, "POST", reply, &(Error){ 0 });
                } else if (message_is(message, "notifications/tools/list_changed")) {
                        hint(remote);
                } else if (remote->id && message_owner(message) == remote->id) {
                        json_array_append(remote->messages, message);
                }
}

static bool is_stream(const Web *web) {
        const char *type = json_get_string(web->headers, "content-type");
        return is_success(web) && type && strncasecmp(type, "text/event-stream", strlen("text/event-stream")) == 0;
}

static void head_take(Remote *remote) {
        Session *session = remote->session;
        remote->head_seen = true;
        if (!session->revision && !session->id && is_success(remote->web))
                session->id = xstrdup(json_get_string(remote->web->headers, "mcp-session-id"));
        /* Nobody has listened until now. */
        if (!remote->id && is_stream(remote->web))
                hint(remote);
}

/* A server with sessions may hang up at any time, and go on after the last event that we name. */
static int stream_end(Remote *remote, int r, Error *error) {
        Events *events = &remote->events;
        if (!remote->id || !events->last_id || remote->session->stateless)
                return r < 0 ? r : error_set(error, ECONNRESET, NULL, "the server hung up without an answer");
        web_free(ptr_move(&remote->web));
        events_restart(events);
        remote->resume_at =
                now_monotonic_ms() + (events->retry_ms ? MAX(events->retry_ms, RESUME_MIN_MS) : RESUME_DEFAULT_MS);
        return 0;
}

static int stream_resume(Remote *remote, int wait_ms, Error *error) {
        uint64_t now = now_monotonic_ms();
        if (now < remote->resume_at)
                return caller_wait(remote->caller, (int)MIN(remote->resume_at - now, (unsigned)wait_ms), error);
        json_auto_t *headers = json_pack("{ss}", "Last-Event-ID", remote->events.last_id);
        return start(remote, NULL, headers, error);
}

static int stream_read(Remote *remote, Error *error) {
        for (;;) {
                scoped_free char *data = NULL;
                int r = events_next(&remote->events, remote->web->body, &data, error);
                if (r <= 0)
                        return r;
                json_auto_t *messages = messages_parse(data, strlen(data));
                if (messages)
                        messages_take(remote, messages);
                else if (remote->id)
                        json_array_append(remote->messages, json_null());
        }
}

/* 404 is the specified word for a session that has gone, and 400 is what many servers say. Neither has run the call. */
static bool means_forgotten(const Remote *remote) {
        long status = remote->web->status;
        return remote->session->open && remote->id && !remote->resume_at && (status == 400 || status == 404);
}

static int body_read(Remote *remote, Error *error) {
        Web *web = remote->web;
        size_t size = evbuffer_get_length(web->body);
        json_auto_t *messages = messages_parse((char *)evbuffer_pullup(web->body, -1), size);
        messages_take(remote, messages);

        /* What refuses a request before it has read it knows no id. */
        json_t *first = json_array_get(messages, 0);
        if (json_array_size(remote->messages) == 0 && means_forgotten(remote))
                return error_set(error, ESTALE, NULL, "the server answered with status %ld", web->status);
        if (json_array_size(remote->messages) == 0 && remote->id && json_object_get(first, "error"))
                json_array_append(remote->messages, first);
        return explain_status(web, error);
}

static int advance(Remote *remote, int wait_ms, Error *error) {
        Web *web = remote->web;
        int stepped = web_step(web, wait_ms, error);
        if (!web->status || (stepped < 0 && stepped != -ECONNRESET))
                return stepped;
        if (!remote->head_seen)
                head_take(remote);
        if (web->status == 401 || web->status == 403)
                return explain_status(web, error);
        if (!is_stream(web))
                return web->ended ? body_read(remote, error) : stepped;

        int r = stream_read(remote, error);
        return r == 0 && (web->ended || stepped < 0) ? stream_end(remote, stepped, error) : r;
}

int remote_next(Remote *remote, int wait_ms, json_t **message, Error *error) {
        if (json_array_size(remote->messages) == 0 && !remote->failure.code &&
            (remote->web ? advance : stream_resume)(remote, wait_ms, error) < 0)
                remote->failure = *error;
        if (json_array_size(remote->messages) == 0)
                return remote->failure.code ? error_copy(error, &remote->failure) : 0;
        *message = json_incref(json_array_get(remote->messages, 0));
        json_array_remove(remote->messages, 0);
        return 1;
}
