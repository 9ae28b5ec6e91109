/* One TCP connection of the guest's. sbxd is asked for the origin's socket at once, since the origin may be the one to
 * speak first. Nothing that the guest sends reaches it before the gate knows the protocol. The connection is then
 * spliced, or handed to the HTTP proxy. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "daemon/gate/http/proxy.h"
#include "daemon/gate/net/network.h"
#include "daemon/gate/net/policy.h"
#include "daemon/gate/net/sniff.h"
#include "daemon/gate/net/splice.h"
#include "proto/io.h"
#include "proto/limits.h"

#define GUESS_MS 250 /* how long bytes wait that may or may not become HTTP */
/* A guest that has closed looks just like one that has half closed and wants an answer, so it is given some time. */
#define HANG_UP_WEB_MS 3000
#define HANG_UP_OTHER_MS 20000
#define KEEPALIVE_IDLE_SECONDS 120

typedef enum Stage {
        STAGE_QUEUED,
        STAGE_ASKING,
        STAGE_SNIFFING,
        STAGE_CARRIED,
} Stage;

struct Connection {
        TAILQ_ENTRY(Connection) link, queue_link;
        Network *network;
        char *host;
        uint16_t port;
        Stage stage;
        RpcPending *pending;
        Passage passage;

        /* Until it is carried: */
        int guest, origin;
        struct event *guest_readable, *origin_readable, *timer;
        uint8_t *greeting; /* what the guest has sent */
        size_t greeting_size;
        bool guest_ended;

        Meter *meter;
        Splice *splice;
        Proxy *proxy;
};

static void set_stage(Connection *connection, Stage stage) {
        Network *network = connection->network;
        if (connection->stage == STAGE_QUEUED)
                TAILQ_REMOVE(&network->queue, connection, queue_link);
        if (connection->stage == STAGE_ASKING) {
                network->n_asking--;
                event_active(network->advance, EV_TIMEOUT, 0);
        }
        network->n_asking += stage == STAGE_ASKING;
        connection->stage = stage;
}

static void stop_watching(Connection *connection) {
        struct event **events[] = { &connection->guest_readable, &connection->origin_readable, &connection->timer };
        for (size_t i = 0; i < N_ELEMENTS(events); i++)
                if (*events[i])
                        event_free(ptr_move(events[i]));
        set_stage(connection, STAGE_CARRIED);
}

static void connection_free(Connection *connection) {
        stop_watching(connection);
        rpc_pending_cancel(connection->pending);
        socket_reset(&connection->guest);
        socket_reset(&connection->origin);
        splice_free(connection->splice);
        if (connection->proxy)
                proxy_free(connection->proxy);
        meter_free(connection->meter);
        TAILQ_REMOVE(&connection->network->connections, connection, link);
        connection->network->n_sockets--;
        free(connection->greeting);
        free(connection->host);
        free(connection);
}

/* `fault` is NULL if there is nothing to report. */
static void connection_end(void *userdata, const char *fault) {
        Connection *connection = userdata;
        if (fault)
                network_report_close(connection->network, connection->host, connection->port, fault);
        connection_free(connection);
}

static void on_over(void *userdata) {
        connection_free(userdata);
}

static void arm_timer(Connection *connection, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        evtimer_add(connection->timer, &wait);
}

static bool needs_inspection(const Connection *connection) {
        return policy_needs_inspection(connection->network->gate->policy, connection->host, connection->port);
}

static void carry(Connection *connection, Protocol protocol) {
        Network *network = connection->network;
        bool inspected = protocol == PROTOCOL_HTTP || needs_inspection(connection);
        if (inspected && protocol == PROTOCOL_OTHER) {
                connection_end(connection, "it is neither TLS nor HTTP, and the host has a secret or a narrowed rule");
                return;
        }

        stop_watching(connection);
        scoped_free uint8_t *greeting = ptr_move(&connection->greeting);
        int guest = fd_move(&connection->guest), origin = fd_move(&connection->origin);
        connection->passage.spliced = !inspected;
        connection->meter = meter_new(network->gate, connection->host, connection->port, on_over, connection);
        if (!inspected) {
                connection->splice = splice_start(network->gate->base, guest, origin, connection->meter, greeting,
                                                  connection->greeting_size, on_over, connection);
                return;
        }
        connection->proxy = proxy_start(&(ProxyOptions){
                .base = network->gate->base,
                .gate = network->gate,
                .tls = protocol == PROTOCOL_TLS ? network->tls : NULL,
                .host = connection->host,
                .port = connection->port,
                .meter = connection->meter,
                .guest_fd = guest,
                .origin_fd = origin,
                .sniffed = greeting,
                .sniffed_size = connection->greeting_size,
                .done = connection_end,
                .userdata = connection,
        });
}

/* A hello without a name passes: it reaches only what the allowed host serves by default. */
static void carry_if_honest(Connection *connection, const Sniffed *sniffed) {
        if (sniffed->fault) {
                connection_end(connection, sniffed->fault);
        } else if (sniffed->server_name[0] && !streq(sniffed->server_name, connection->host)) {
                scoped_free char *fault = xasprintf("its TLS server name is %s", sniffed->server_name);
                connection_end(connection, fault);
        } else {
                carry(connection, sniffed->protocol);
        }
}

/* Goes on as far as the guest's bytes so far allow. `late`: the time for more is up. */
static void examine(Connection *connection, bool late) {
        Sniffed sniffed = sniff_client(connection->greeting, connection->greeting_size);
        bool full = connection->greeting_size == LIMIT_GREETING_BYTES, over = late || connection->guest_ended;
        /* Web servers are shared between names, so there a guest must not get past by sending slowly. */
        bool web = connection->port == 80 || connection->port == 443 || needs_inspection(connection);
        bool http2 = late && connection->greeting_size == 0; /* only an origin's settings start the clock so early */
        bool partial = sniffed.certainty == SNIFF_PARTIAL;
        bool insist = connection->guest_ended ? partial && sniffed.protocol == PROTOCOL_TLS : partial || web || http2;

        if (sniffed.certainty == SNIFF_DONE)
                carry_if_honest(connection, &sniffed);
        else if (connection->greeting_size == 0 && connection->guest_ended && needs_inspection(connection))
                connection_free(connection);
        else if (!insist && (over || full))
                carry(connection, PROTOCOL_OTHER);
        else if (full && sniffed.protocol == PROTOCOL_HTTP)
                carry(connection, PROTOCOL_HTTP);
        else if (full)
                connection_end(connection, "its TLS ClientHello is too long");
        else if (over)
                connection_end(connection, sniffed.protocol == PROTOCOL_TLS ? "its TLS handshake stalled"
                                                                            : "its first request stalled");
        else if (connection->greeting_size > 0)
                arm_timer(connection, insist ? LIMIT_GREETING_SECONDS * 1000 : GUESS_MS);
}

static void on_guest_readable(evutil_socket_t fd, short what, void *userdata) {
        Connection *connection = userdata;
        uint8_t bytes[LIMIT_GREETING_BYTES];
        ssize_t n = read(fd, bytes, sizeof(bytes) - connection->greeting_size);
        if (n < 0) {
                if (errno != EAGAIN)
                        connection_free(connection);
                return;
        }

        if (n > 0) {
                connection->greeting = xreallocarray(connection->greeting, connection->greeting_size + (size_t)n, 1);
                memcpy(connection->greeting + connection->greeting_size, bytes, (size_t)n);
                connection->greeting_size += (size_t)n;
        }
        connection->guest_ended = n == 0;
        if (n == 0 || connection->greeting_size == sizeof(bytes))
                event_del(connection->guest_readable);

        if (connection->stage == STAGE_SNIFFING) {
                examine(connection, false);
        } else if (n == 0) {
                Sniffed sniffed = sniff_client(connection->greeting, connection->greeting_size);
                bool web = sniffed.protocol != PROTOCOL_OTHER && sniffed.certainty == SNIFF_DONE;
                arm_timer(connection, web ? HANG_UP_WEB_MS : HANG_UP_OTHER_MS);
        }
}

static ssize_t peek(int fd, void *bytes, size_t size) {
        return recvmsg(fd, &(struct msghdr){ .msg_iov = &(struct iovec){ bytes, size }, .msg_iovlen = 1 }, MSG_PEEK);
}

/* An origin that speaks before the guest does is no server of TLS or HTTP/1. */
static void on_origin_readable(evutil_socket_t fd, short what, void *userdata) {
        Connection *connection = userdata;
        uint8_t bytes[16];
        if (connection->greeting_size > 0 || peek(connection->guest, bytes, 1) > 0)
                return;
        ssize_t n = peek(fd, bytes, sizeof(bytes));
        if (n > 0 && sniff_http2_server(bytes, (size_t)n))
                arm_timer(connection, LIMIT_GREETING_SECONDS * 1000);
        else if (n < 0 && errno == EAGAIN)
                event_add(connection->origin_readable, NULL);
        else if (n < 0 || (n == 0 && needs_inspection(connection)))
                connection_free(connection);
        else
                carry(connection, PROTOCOL_OTHER);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        Connection *connection = userdata;
        if (connection->stage == STAGE_SNIFFING)
                examine(connection, true);
        else
                connection_end(connection, connection->stage == STAGE_QUEUED ? "the guest gave up waiting" : NULL);
}

/* The two ends do their own batching. Keep-alives find an end that has vanished, and leave a silent one alone. */
static void tune(int fd) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_IDLE_SECONDS }, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Connection *connection = userdata;
        Gate *gate = connection->network->gate;
        connection->pending = NULL;
        if (error) {
                /* sbxd has recorded its own refusals. */
                bool away = !gate->daemon || rpc_peer_has_ended(gate->daemon);
                connection_end(connection, away ? "sbxd is not running" : NULL);
                return;
        }

        connection->origin = rpc_peer_take_answer_fd(gate->daemon);
        connection->passage = (Passage){ json_get_bool(result, "private"), json_get_bool(result, "once") };
        const char *objection = policy_objection(gate->policy, connection->host, connection->port, connection->passage);
        if (objection || fd_set_nonblocking(connection->origin, true) < 0) {
                connection_end(connection, objection ? objection : "the gate got no socket for it");
                return;
        }

        tune(connection->guest);
        tune(connection->origin);
        set_stage(connection, STAGE_SNIFFING);
        evtimer_del(connection->timer);
        connection->origin_readable =
                must(event_new(gate->base, connection->origin, EV_READ, on_origin_readable, connection));
        event_add(connection->origin_readable, NULL);
        examine(connection, false);
}

static void on_room(void *userdata) {
        connections_advance(userdata);
}

void connections_advance(Network *network) {
        Gate *gate = network->gate;
        Connection *connection, *next;
        TAILQ_FOREACH_SAFE(connection, &network->queue, queue_link, next) {
                if (!gate->daemon_ready) {
                        connection_end(connection, "sbxd is not running");
                        continue;
                }
                if (network->n_asking >= LIMIT_CONNECTS_IN_FLIGHT ||
                    !report_has_room(gate, &network->waiter, on_room, network))
                        return;
                set_stage(connection, STAGE_ASKING);
                connection->pending = rpc_call(gate->daemon, "network.connect",
                                               json_pack("{ss si}", "host", connection->host, "port", connection->port),
                                               -1, 0, on_answer, connection);
        }
}

void connection_start(Network *network, int fd, const char *host, uint16_t port) {
        struct event_base *base = network->gate->base;
        Connection *connection = xnew(Connection);
        *connection = (Connection){
                .network = network,
                .host = xstrdup(host),
                .port = port,
                .guest = fd,
                .origin = -1,
                .guest_readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_guest_readable, connection)),
                .timer = must(evtimer_new(base, on_timer, connection)),
        };
        event_add(connection->guest_readable, NULL);
        TAILQ_INSERT_TAIL(&network->connections, connection, link);
        TAILQ_INSERT_TAIL(&network->queue, connection, queue_link);
        network->n_sockets++;
        connections_advance(network);
}

/* Those without a socket yet are judged when it comes. */
void connections_review(Network *network) {
        Connection *connection, *next;
        TAILQ_FOREACH_SAFE(connection, &network->connections, link, next) {
                if (connection->stage < STAGE_SNIFFING)
                        continue;
                const char *objection = policy_objection(network->gate->policy, connection->host, connection->port,
                                                         connection->passage);
                if (objection)
                        connection_end(connection, objection);
        }
}

void connections_free(Network *network) {
        Connection *connection, *next;
        TAILQ_FOREACH_SAFE(connection, &network->connections, link, next)
                connection_free(connection);
}
