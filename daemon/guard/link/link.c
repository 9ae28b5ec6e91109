/* The connection from sbxd, and the calls that wait for it. */
#include <string.h>
#include <sys/socket.h>

#include "daemon/guard/link/link-private.h"
#include "proto/guard-link.h"
#include "proto/io.h"
#include "proto/limits.h"

#define UNSENT_BYTES_MAX (256 * KIB)

_Static_assert(2 * LIMIT_GUARD_CALLS < LIMIT_CALLS_PER_CONNECTION, "reports need room on the connection");

struct LinkCall {
        TAILQ_ENTRY(LinkCall) entry;
        Link *link;
        char *method;
        json_t *params;
        LinkPatience patience;
        RpcDone *done;
        void *userdata;
        RpcPending *pending;   /* NULL while it waits for sbxd */
        struct event *failure; /* set if it is never sent: delivers `why` from the loop */
        Error why;
};

json_t *link_text(const char *text, size_t max) {
        if (!text)
                return NULL;
        scoped_free char *copy = must(strndup(text, max));
        text_make_utf8(copy);
        return json_string(copy);
}

static void call_free(LinkCall *call) {
        TAILQ_REMOVE(&call->link->calls, call, entry);
        if (call->failure)
                event_free(call->failure);
        json_decref(call->params);
        free(call->method);
        free(call);
}

static void call_end(LinkCall *call, json_t *result, const Error *error) {
        RpcDone *done = call->done;
        void *userdata = call->userdata;
        call_free(call);
        done(result, error, userdata);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        LinkCall *call = userdata;
        RpcPeer *daemon = call->link->daemon;
        call->pending = NULL;
        if (!error || call->patience == LINK_PROMPT || (daemon && !rpc_peer_has_ended(daemon)))
                call_end(call, result, error);
}

static void on_failure(evutil_socket_t fd, short what, void *userdata) {
        LinkCall *call = userdata;
        Error why = call->why;
        call_end(call, NULL, &why);
}

static void call_send(LinkCall *call) {
        Link *link = call->link;
        if (link->greeted && !call->pending && !call->failure)
                call->pending = rpc_call(link->daemon, call->method, json_incref(call->params), -1, 0, on_answer, call);
}

static int check_room(const Link *link, LinkPatience patience, Error *error) {
        if (patience == LINK_PROMPT && !link->greeted)
                return error_set(error, ENOTCONN, NULL, "sbxd is not running");

        size_t count = 0;
        const LinkCall *call;
        TAILQ_FOREACH(call, &link->calls, entry)
                count += call->patience == patience && !call->failure;
        if (count >= LIMIT_GUARD_CALLS)
                return error_set(error, EDQUOT, NULL, "%d calls already wait for sbxd", LIMIT_GUARD_CALLS);
        return 0;
}

LinkCall *link_call(Link *link, const char *method, json_t *params, LinkPatience patience, RpcDone *done,
                    void *userdata) {
        LinkCall *call = xnew(LinkCall);
        *call = (LinkCall){ .link = link,
                            .method = xstrdup(method),
                            .params = params,
                            .patience = patience,
                            .done = done,
                            .userdata = userdata };
        if (check_room(link, patience, &call->why) < 0) {
                call->failure = must(event_new(link->base, -1, 0, on_failure, call));
                event_active(call->failure, 0, 0);
        }
        TAILQ_INSERT_TAIL(&link->calls, call, entry);
        call_send(call);
        return call;
}

void link_call_cancel(LinkCall *call) {
        if (!call)
                return;
        rpc_pending_cancel(call->pending);
        call_free(call);
}

void link_notify(Link *link, const char *method, json_t *params) {
        if (link->greeted && rpc_peer_unsent_bytes(link->daemon) < UNSENT_BYTES_MAX)
                rpc_notify(link->daemon, method, params);
        else
                json_decref(params);
}

void *link_userdata(const RpcCall *call) {
        return ((Link *)rpc_call_userdata(call))->userdata;
}

typedef struct Hello {
        uint64_t version;
} Hello;

static const RpcField hello_fields[] = {
        { "version", RPC_UINT, RPC_REQUIRED, offsetof(Hello, version), "The highest that sbxd speaks.", .min = 1 },
        { 0 },
};

static int guard_hello(RpcCall *hello, const void *params, json_t **result, Error *error) {
        Link *link = rpc_call_userdata(hello);
        int version = (int)MIN(((const Hello *)params)->version, GUARD_PROTOCOL_VERSION);
        /* Answered here, so that what has waited comes after it. */
        rpc_call_reply(hello, json_pack("{si}", "version", version));
        link->greeted = true;

        LinkCall *call;
        TAILQ_FOREACH(call, &link->calls, entry)
                call_send(call);
        reports_send(link->reports);
        return RPC_LATER;
}

static const RpcMethod own_methods[] = {
        { "guard.hello", guard_hello, hello_fields, sizeof(Hello) },
        { 0 },
};

static void daemon_drop(Link *link) {
        link->greeted = false;
        rpc_peer_free(ptr_move(&link->daemon));
}

static void on_closed(RpcPeer *peer, const Error *why) {
        daemon_drop(rpc_peer_userdata(peer));
}

static void on_arrival(evutil_socket_t listener, short what, void *userdata) {
        Link *link = userdata;
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0)
                return;
        daemon_drop(link);
        link->daemon = rpc_peer_new(link->base, fd, &link->spec, link);
}

Link *link_new(struct event_base *base, int listener, const RpcMethod *const *tables, void *userdata) {
        size_t count = 0;
        while (tables[count])
                count++;
        const RpcMethod **all = xcalloc(count + 2, sizeof(const RpcMethod *));
        all[0] = own_methods;
        memcpy(all + 1, tables, count * sizeof(const RpcMethod *));

        Link *link = xnew(Link);
        *link = (Link){
                .base = base, .userdata = userdata, .listener = listener, .spec = { .tables = all, .closed = on_closed }
        };
        TAILQ_INIT(&link->calls);
        link->reports = reports_new(link);
        fd_set_nonblocking(listener, true);
        link->arrival = must(event_new(base, listener, EV_READ | EV_PERSIST, on_arrival, link));
        event_add(link->arrival, NULL);
        return link;
}

void link_free(Link *link) {
        if (!link)
                return;
        LinkCall *call, *next;
        TAILQ_FOREACH_SAFE(call, &link->calls, entry, next)
                link_call_cancel(call);
        reports_free(link->reports);
        daemon_drop(link);
        event_free(link->arrival);
        fd_close(&link->listener);
        free((void *)link->spec.tables);
        free(link);
}
