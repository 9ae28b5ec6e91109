#include "daemon/gate/port.h"

#include "proto/bridge.h"
#include "proto/limits.h"

_Static_assert(LIMIT_PORT_CONNECTIONS + LIMIT_ATTACHMENTS <= LIMIT_CHANNEL_STREAMS, "ports must leave room to attach");

typedef struct Visitor {
        TAILQ_ENTRY(Visitor) link;
        Gate *gate;
        char *key; /* sbxd's name for the port that let it in */
        uint16_t port;
        bool framed; /* a client of sbxd, and not a TCP connection */
        int fd;
        struct bufferevent *stream;
        Bridge *bridge;
        Attachment *attachment; /* in place of those three, if it is framed */
} Visitor;

typedef TAILQ_HEAD(, Visitor) Visitors;

static Visitors waiting = TAILQ_HEAD_INITIALIZER(waiting), admitted = TAILQ_HEAD_INITIALIZER(admitted);
static size_t n_waiting, n_open;

static void visitor_free(Visitor *visitor, bool whole) {
        attachment_cut(visitor->attachment);
        bridge_free(visitor->bridge);
        channel_stream_reset(visitor->stream);
        bridge_socket_close(&visitor->fd, whole);
        free(visitor->key);
        free(visitor);
}

static void admit_waiting(void);

static void visitor_leave(Visitor *visitor, bool whole) {
        TAILQ_REMOVE(&admitted, visitor, link);
        visitor_free(visitor, whole);
        n_open--;
        admit_waiting();
}

static void on_done(const Error *why, void *userdata) {
        visitor_leave(userdata, !why);
}

static void on_left(void *userdata) {
        Visitor *visitor = userdata;
        visitor->attachment = NULL;
        visitor_leave(visitor, false);
}

static void admit(Visitor *visitor) {
        static const BridgeSpec spec = { .done = on_done };
        json_auto_t *header = json_pack("{ss si}", "kind", "port", "port", visitor->port);
        Gate *gate = visitor->gate;
        Error error;
        if (visitor->framed)
                visitor->attachment = attachment_start_apart(gate, fd_move(&visitor->fd), header, on_left, visitor);
        else if (gate->guest && channel_open(gate->channel, header, &visitor->stream, &error) == 0)
                visitor->bridge = bridge_new(visitor->stream, visitor->fd, visitor->fd, &spec, visitor);

        if (!visitor->attachment && !visitor->bridge) {
                visitor_free(visitor, false);
                return;
        }
        TAILQ_INSERT_TAIL(&admitted, visitor, link);
        n_open++;
}

static void admit_waiting(void) {
        Visitor *visitor, *next;
        TAILQ_FOREACH_SAFE(visitor, &waiting, link, next) {
                if (n_open >= LIMIT_PORT_CONNECTIONS)
                        return;
                TAILQ_REMOVE(&waiting, visitor, link);
                n_waiting--;
                admit(visitor);
        }
}

typedef struct Arrival {
        const char *key;
        uint64_t port;
} Arrival;

static const RpcField arrival_fields[] = {
        { "key", RPC_STRING, RPC_REQUIRED, offsetof(Arrival, key), "Names the port in port.keep." },
        { "port", RPC_UINT, RPC_REQUIRED, offsetof(Arrival, port), "In the guest.", 1, UINT16_MAX },
        { 0 },
};

static int arrive(RpcCall *call, const Arrival *arrival, bool framed, Error *error) {
        int fd = rpc_call_take_fd(call);
        if (fd < 0)
                return error_set(error, EINVAL, NULL, "%s needs a descriptor", rpc_call_method(call)->name);
        if (n_waiting >= LIMIT_PORT_QUEUE) {
                bridge_socket_close(&fd, false);
                return error_set(error, EDQUOT, NULL, "%d connections wait already", LIMIT_PORT_QUEUE);
        }

        Visitor *visitor = xnew(Visitor);
        *visitor = (Visitor){ .gate = rpc_call_userdata(call),
                              .key = xstrdup(arrival->key),
                              .port = (uint16_t)arrival->port,
                              .framed = framed,
                              .fd = fd };
        TAILQ_INSERT_TAIL(&waiting, visitor, link);
        n_waiting++;
        admit_waiting();
        return 0;
}

static int port_serve(RpcCall *call, const void *params, json_t **result, Error *error) {
        return arrive(call, params, false, error);
}

static int port_attach(RpcCall *call, const void *params, json_t **result, Error *error) {
        return arrive(call, params, true, error);
}

typedef struct Keep {
        json_t *keys;
} Keep;

static const RpcField key_field = { .type = RPC_STRING };
static const RpcField keep_fields[] = {
        { "keys", RPC_LIST, RPC_REQUIRED, offsetof(Keep, keys), "The ports that there are.", .item = &key_field },
        { 0 },
};

static bool is_kept(const Visitor *visitor, const json_t *keys) {
        for (size_t i = 0; i < json_array_size(keys); i++)
                if (streq(json_string_value(json_array_get(keys, i)), visitor->key))
                        return true;
        return false;
}

/* Returns how many. */
static size_t cut_others(Visitors *visitors, const json_t *keys) {
        size_t count = 0;
        Visitor *visitor, *next;
        TAILQ_FOREACH_SAFE(visitor, visitors, link, next)
                if (!is_kept(visitor, keys)) {
                        TAILQ_REMOVE(visitors, visitor, link);
                        visitor_free(visitor, false);
                        count++;
                }
        return count;
}

static int port_keep(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Keep *keep = params;
        n_waiting -= cut_others(&waiting, keep->keys);
        n_open -= cut_others(&admitted, keep->keys);
        admit_waiting();
        return 0;
}

const RpcMethod port_methods[] = {
        { "port.serve", port_serve, arrival_fields, sizeof(Arrival) },
        { "port.attach", port_attach, arrival_fields, sizeof(Arrival) },
        { "port.keep", port_keep, keep_fields, sizeof(Keep) },
        { 0 },
};
