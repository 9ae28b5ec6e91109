#include "client/remote/forward.h"

#include <event2/buffer.h>
#include <inttypes.h>
#include <unistd.h>

#include "client/remote/splice.h"
#include "proto/bridge.h"
#include "proto/channel/channel.h"
#include "proto/limits.h"
#include "proto/loopback.h"
#include "proto/portable.h"

#define ANSWER_BYTES (16 * KIB)

typedef struct Forward Forward;

typedef struct Connection {
        Forward *forward;
        int fd;
        struct bufferevent *stream;
        Bridge *bridge; /* once sbxd has agreed */
        LIST_ENTRY(Connection) link;
} Connection;

struct Forward {
        Forwards *all;
        char *sandbox;
        ForwardSpec spec;
        bool stored; /* sbxd has had it */
        struct event *listeners[LOOPBACK_FAMILIES];
        Error problem; /* why it does not listen */

        RpcPending *pending; /* port.add while there is a `caller`, else port.wait */
        RpcCall *caller;
        const ForwardSpec *wanted;

        LIST_HEAD(, Connection) connections;
        size_t n_connections;
        TAILQ_ENTRY(Forward) link;
};

struct Forwards {
        struct event_base *base;
        Uplink *uplink;
        RpcPeer *sbxd;
        TAILQ_HEAD(, Forward) list;
        size_t count, n_connections;
        Error unsaved;
};

const RpcField forward_fields[] = {
        { "sandbox", RPC_NAME, RPC_REQUIRED, offsetof(ForwardSpec, sandbox), "Its sandbox." },
        { "host_port", RPC_UINT, RPC_REQUIRED, offsetof(ForwardSpec, host_port), "Its number here.", 1, UINT16_MAX },
        { "port", RPC_UINT, RPC_OPTIONAL, offsetof(ForwardSpec, port), "Its number in the guest.", 1, UINT16_MAX },
        { "shared", RPC_BOOL, RPC_OPTIONAL, offsetof(ForwardSpec, shared), "Let in every user of this machine." },
        { 0 },
};

static json_t *spec_to_json(const ForwardSpec *spec) {
        return json_pack("{ss sI sI sb}", "sandbox", spec->sandbox, "host_port", (json_int_t)spec->host_port, "port",
                         (json_int_t)spec->port, "shared", spec->shared);
}

static json_t *spec_for_sbxd(const ForwardSpec *spec) {
        json_t *params = spec_to_json(spec);
        json_object_set_new(params, "remote", json_true());
        return params;
}

/* Connections */

/* Beyond a limit, connections wait in the kernel's queue. */
static void pace(Forwards *forwards) {
        Forward *forward;
        TAILQ_FOREACH(forward, &forwards->list, link) {
                bool has_room = forward->stored && forward->n_connections < LIMIT_REMOTE_PORT_CONNECTIONS &&
                                forwards->n_connections < LIMIT_REMOTE_PORTS_CONNECTIONS;
                for (size_t i = 0; i < LOOPBACK_FAMILIES && forward->listeners[i]; i++)
                        if (has_room)
                                event_add(forward->listeners[i], NULL);
                        else
                                event_del(forward->listeners[i]);
        }
}

static void connection_end(Connection *connection, bool whole) {
        Forward *forward = connection->forward;
        bridge_free(connection->bridge);
        channel_stream_reset(connection->stream);
        bridge_socket_close(&connection->fd, whole);
        LIST_REMOVE(connection, link);
        free(connection);
        forward->n_connections--;
        forward->all->n_connections--;
        pace(forward->all);
}

static void connections_cut(Forward *forward) {
        for (Connection *connection = LIST_FIRST(&forward->connections), *next; connection; connection = next) {
                next = LIST_NEXT(connection, link);
                connection_end(connection, false);
        }
}

static void on_bridge_done(const Error *why, void *connection) {
        connection_end(connection, !why);
}

/* Returns 1 if sbxd has agreed, and 0 if it has not answered yet. */
static int take_answer(struct bufferevent *stream) {
        struct evbuffer *input = bufferevent_get_input(stream);
        size_t size;
        scoped_free char *line = evbuffer_readln(input, &size, EVBUFFER_EOL_LF);
        json_auto_t *answer = NULL;
        if (!line)
                return evbuffer_get_length(input) > ANSWER_BYTES ? -EMSGSIZE : 0;
        return rpc_parse(line, size, &answer, NULL) == 0 && json_object_get(answer, "result") ? 1 : -ECONNREFUSED;
}

static void on_answer_event(struct bufferevent *stream, short what, void *userdata) {
        static const BridgeSpec spec = { .done = on_bridge_done };
        Connection *connection = userdata;
        int r = take_answer(stream);
        if (r > 0) {
                connection->bridge = bridge_new(stream, connection->fd, connection->fd, &spec, connection);
                if (what)
                        bufferevent_trigger_event(stream, what, 0);
        } else if (r < 0 || what) {
                connection_end(connection, false);
        }
}

static void on_answer(struct bufferevent *stream, void *connection) {
        on_answer_event(stream, 0, connection);
}

static void on_accept(evutil_socket_t listener, short what, void *userdata) {
        Forward *forward = userdata;
        scoped_fd fd = loopback_accept(listener);
        struct bufferevent *stream;
        Error error;
        if (fd < 0)
                return;
        bridge_socket_prepare(fd);
        if (loopback_check_peer(fd, getuid(), forward->spec.shared, &error) < 0 ||
            uplink_open(forward->all->uplink, &stream, &error) < 0)
                return;

        Connection *connection = xnew(Connection);
        *connection = (Connection){ .forward = forward, .fd = fd_move(&fd), .stream = stream };
        LIST_INSERT_HEAD(&forward->connections, connection, link);
        forward->n_connections++;
        forward->all->n_connections++;
        pace(forward->all);

        json_auto_t *call = json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", 1, "method", "port.connect", "params",
                                      spec_for_sbxd(&forward->spec));
        scoped_free char *text = must(json_dumps(call, JSON_COMPACT));
        evbuffer_add_printf(bufferevent_get_output(stream), "%s\n", text);
        bufferevent_setcb(stream, on_answer, NULL, on_answer_event, connection);
        bufferevent_enable(stream, EV_READ | EV_WRITE);
}

/* One port */

static int forward_listen(Forward *forward) {
        int fds[LOOPBACK_FAMILIES];
        if (forward->listeners[0])
                return 0;
        if (forward->spec.host_port < PRIVILEGED_PORTS && getuid() != 0)
                return error_set(&forward->problem, EACCES, "Choose another with HOSTPORT:PORT.",
                                 "port %" PRIu64 " is privileged: only root may take one below %d",
                                 forward->spec.host_port, PRIVILEGED_PORTS);
        int r = loopback_listen((uint16_t)forward->spec.host_port, fds, &forward->problem);
        for (size_t i = 0; r >= 0 && i < LOOPBACK_FAMILIES && fds[i] >= 0; i++)
                forward->listeners[i] =
                        must(event_new(forward->all->base, fds[i], EV_READ | EV_PERSIST, on_accept, forward));
        return MIN(r, 0);
}

static Forward *forward_new(Forwards *forwards, const ForwardSpec *spec) {
        Forward *forward = xnew(Forward);
        *forward = (Forward){ .all = forwards, .sandbox = xstrdup(spec->sandbox), .spec = *spec };
        forward->spec.sandbox = forward->sandbox;
        TAILQ_INSERT_TAIL(&forwards->list, forward, link);
        forwards->count++;
        return forward;
}

static void forward_free(Forward *forward) {
        rpc_pending_cancel(forward->pending);
        connections_cut(forward);
        for (size_t i = 0; i < LOOPBACK_FAMILIES && forward->listeners[i]; i++) {
                int fd = event_get_fd(forward->listeners[i]);
                event_free(forward->listeners[i]);
                fd_close(&fd);
        }
        TAILQ_REMOVE(&forward->all->list, forward, link);
        forward->all->count--;
        free(forward->sandbox);
        free(forward);
}

static Forward *forward_find(const Forwards *forwards, uint64_t host_port) {
        Forward *forward;
        TAILQ_FOREACH(forward, &forwards->list, link)
                if (forward->spec.host_port == host_port)
                        break;
        return forward;
}

static void save(Forwards *forwards) {
        json_auto_t *ports = json_array();
        const Forward *forward;
        TAILQ_FOREACH(forward, &forwards->list, link)
                if (forward->stored)
                        json_array_append_new(ports, spec_to_json(&forward->spec));
        if (forward_record_save(ports, &forwards->unsaved) < 0)
                error_prefix(&forwards->unsaved, "it will not outlast a restart of this machine");
        else
                forwards->unsaved = (Error){ 0 };
}

static void forward_remove(Forward *forward) {
        Forwards *forwards = forward->all;
        forward_free(forward);
        save(forwards);
}

/* Keeping in step with sbxd */

static void on_sbxd_closed(RpcPeer *peer, const Error *why) {
        Forwards *forwards = rpc_peer_userdata(peer);
        rpc_peer_free(ptr_move(&forwards->sbxd));
        uplink_doubt(forwards->uplink);
}

static int reach_sbxd(Forwards *forwards, Error *error) {
        static const RpcPeerSpec spec = { .closed = on_sbxd_closed };
        int ends[2];
        if (forwards->sbxd)
                return 0;
        if (socketpair_cloexec(ends) < 0)
                return error_system(error, errno, "cannot make a socket");
        scoped_fd ours = ends[0], theirs = ends[1];
        struct bufferevent *stream;
        int r = uplink_open(forwards->uplink, &stream, error);
        if (r < 0)
                return r;
        splice_start(stream, fd_move(&theirs), NULL, NULL);
        forwards->sbxd = rpc_peer_new(forwards->base, fd_move(&ours), &spec, forwards);
        return 0;
}

static void on_gone(json_t *result, const Error *error, void *userdata) {
        Forward *forward = userdata;
        forward->pending = NULL;
        if (result || error->code == ENOENT)
                forward_remove(forward);
}

static void forward_watch(Forward *forward) {
        forward->pending =
                rpc_call(forward->all->sbxd, "port.wait", spec_for_sbxd(&forward->spec), -1, 0, on_gone, forward);
}

static void on_added(json_t *result, const Error *error, void *userdata) {
        Forward *forward = userdata;
        RpcCall *caller = ptr_move(&forward->caller);
        forward->pending = NULL;
        if (error) {
                rpc_call_fail(caller, error);
                if (!forward->stored)
                        forward_free(forward);
                return;
        }

        if (forward->spec.port != forward->wanted->port || forward->spec.shared != forward->wanted->shared)
                connections_cut(forward);
        forward->spec.port = forward->wanted->port;
        forward->spec.shared = forward->wanted->shared;
        forward->stored = true;
        save(forward->all);
        pace(forward->all);
        forward_watch(forward);
        rpc_call_reply(caller, json_incref(result));
}

int forwards_add(Forwards *forwards, const ForwardSpec *spec, RpcCall *call, Error *error) {
        int r = reach_sbxd(forwards, error);
        if (r < 0)
                return r;
        Forward *forward = forward_find(forwards, spec->host_port);
        if (forward && (forward->caller || !streq(forward->sandbox, spec->sandbox)))
                return error_set(error, EEXIST, "Choose another with HOSTPORT:PORT, or remove that one with --rm.",
                                 "port %" PRIu64 " is in use by your sandbox %s", spec->host_port, forward->sandbox);
        if (!forward && forwards->count >= LIMIT_REMOTE_PORTS)
                return error_set(error, EDQUOT, "Remove one with --rm.",
                                 "this machine has %d ports for that server already", LIMIT_REMOTE_PORTS);

        forward = forward ? forward : forward_new(forwards, spec);
        if (forward_listen(forward) < 0) {
                r = error_copy(error, &forward->problem);
                if (!forward->stored)
                        forward_free(forward);
                return r;
        }
        rpc_pending_cancel(forward->pending);
        forward->caller = call;
        forward->wanted = spec;
        forward->pending = rpc_call(forwards->sbxd, "port.add", spec_for_sbxd(spec), -1, 0, on_added, forward);
        return 0;
}

void forwards_forget(Forwards *forwards, const ForwardSpec *spec) {
        Forward *forward = forward_find(forwards, spec->host_port);
        if (forward && !forward->caller && streq(forward->sandbox, spec->sandbox))
                forward_remove(forward);
}

void forwards_resume(Forwards *forwards) {
        Forward *forward;
        if (forwards->count == 0 || reach_sbxd(forwards, &(Error){ 0 }) < 0)
                return;
        TAILQ_FOREACH(forward, &forwards->list, link) {
                forward_listen(forward);
                if (!forward->pending)
                        forward_watch(forward);
        }
        pace(forwards);
}

/* All of them */

Forwards *forwards_new(struct event_base *base, Uplink *uplink) {
        Forwards *forwards = xnew(Forwards);
        *forwards = (Forwards){ .base = base, .uplink = uplink };
        TAILQ_INIT(&forwards->list);

        json_auto_t *ports = forward_record_load();
        for (size_t i = 0; i < MIN(json_array_size(ports), LIMIT_REMOTE_PORTS); i++) {
                ForwardSpec spec = { 0 };
                if (rpc_decode(forward_fields, json_array_get(ports, i), &spec, &(Error){ 0 }) == 0 && spec.port &&
                    !forward_find(forwards, spec.host_port))
                        forward_new(forwards, &spec)->stored = true;
        }
        return forwards;
}

void forwards_free(Forwards *forwards) {
        if (forwards->sbxd)
                rpc_peer_free(ptr_move(&forwards->sbxd));
        Forward *forward, *next;
        TAILQ_FOREACH_SAFE(forward, &forwards->list, link, next)
                forward_free(forward);
        free(forwards);
}

bool forwards_exist(const Forwards *forwards) {
        return forwards->count > 0;
}

json_t *forwards_describe(const Forwards *forwards) {
        json_t *ports = json_array();
        const Forward *forward;
        TAILQ_FOREACH(forward, &forwards->list, link) {
                const Error *problem = forward->listeners[0] ? &forwards->unsaved : &forward->problem;
                json_t *port = spec_to_json(&forward->spec);
                json_object_set_new(port, "problem", problem->code ? json_string(problem->message) : json_null());
                json_array_append_new(ports, port);
        }
        return ports;
}
