#include "client/remote/carrier.h"

#include <event2/listener.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "client/remote/forward.h"
#include "client/remote/rendezvous.h"
#include "client/remote/splice.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define TICK_MS 1000
#define DESCRIPTORS 2048

/* There is one in a process. */
static struct {
        struct event_base *base;
        Uplink *uplink;
        Forwards *forwards;
        size_t clients;
        uint64_t used_at;
        char *socket;
        ino_t socket_inode;
} carrier;

static void client_left(void) {
        carrier.clients--;
        carrier.used_at = now_monotonic_ms();
}

/* The control socket */

typedef struct Await {
        const char *master, *agent;
} Await;

static const RpcField await_fields[] = {
        { "master", RPC_PATH, RPC_OPTIONAL, offsetof(Await, master), "The socket of a login that the user has made." },
        { "agent", RPC_STRING, RPC_OPTIONAL, offsetof(Await, agent), "The caller's SSH_AUTH_SOCK." },
        { 0 },
};

static int await_link(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Await *wanted = params;
        if (wanted->agent)
                setenv("SSH_AUTH_SOCK", wanted->agent, 1);
        uplink_await(carrier.uplink, wanted->master, call);
        return RPC_LATER;
}

static int check_link(RpcCall *call, const void *params, json_t **result, Error *error) {
        return uplink_check(carrier.uplink, result, error);
}

static int tell_state(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = uplink_state(carrier.uplink);
        return 0;
}

static int close_link(RpcCall *call, const void *params, json_t **result, Error *error) {
        event_base_loopbreak(carrier.base);
        return RPC_LATER;
}

typedef struct Ask {
        const char *method;
        json_t *params;
} Ask;

static const RpcField ask_fields[] = {
        { "method", RPC_STRING, RPC_REQUIRED, offsetof(Ask, method), "A method of `sbxctl remote serve`." },
        { "params", RPC_JSON, RPC_REQUIRED, offsetof(Ask, params), "Its parameters." },
        { 0 },
};

static int ask_server(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Ask *ask = params;
        uplink_ask(carrier.uplink, ask->method, ask->params, call);
        return RPC_LATER;
}

static int add_port(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = forwards_add(carrier.forwards, params, call, error);
        return r < 0 ? r : RPC_LATER;
}

static int forget_port(RpcCall *call, const void *params, json_t **result, Error *error) {
        forwards_forget(carrier.forwards, params);
        return 0;
}

static int list_ports(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = forwards_describe(carrier.forwards);
        return 0;
}

static const RpcMethod methods[] = {
        { "link.await", await_link, await_fields, sizeof(Await), "Logs in now, if need be.", "`home`." },
        { "link.check", check_link, NULL, 0, "Fails at once unless sbxd can be reached.", "`home`." },
        { "link.state", tell_state, NULL, 0, "Changes nothing.", "`up`, `dropped_at` and `why`." },
        { "link.close", close_link, NULL, 0, "Ends the carrier.", "None: the connection closes." },
        { "server.ask", ask_server, ask_fields, sizeof(Ask), "Calls the server's end.", "Its result." },
        { "port.add", add_port, forward_fields, sizeof(ForwardSpec), "Listens here, and has sbxd store the port.",
          "sbxd's." },
        { "port.forget", forget_port, forward_fields, sizeof(ForwardSpec), "Closes a port that sbxd has removed.",
          "Nothing." },
        { "port.list", list_ports, NULL, 0, "Lists this machine's ports.", "Each with its `problem`." },
        { 0 },
};

static void on_control_closed(RpcPeer *peer, const Error *why) {
        rpc_peer_free(peer);
        client_left();
}

static void on_control(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address, int size,
                       void *userdata) {
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .server_only = true, .closed = on_control_closed };
        carrier.clients++;
        rpc_peer_new(carrier.base, fd, &spec, NULL);
}

/* The socket that stands for sbxd's */

static void on_connection_ended(bool by_server, void *userdata) {
        client_left();
        if (by_server)
                uplink_doubt(carrier.uplink);
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t accepted, struct sockaddr *address, int size,
                          void *userdata) {
        scoped_fd fd = accepted;
        struct bufferevent *stream;
        Error error;
        if (uplink_open(carrier.uplink, &stream, &error) < 0) {
                scoped_free char *line = refusal_line(&error);
                send_nowait(fd, line, strlen(line));
                return;
        }
        carrier.clients++;
        splice_start(stream, fd_move(&fd), on_connection_ended, NULL);
}

/* Its life */

static void on_usable(void *userdata) {
        forwards_resume(carrier.forwards);
}

static ino_t socket_inode(void) {
        struct stat status;
        return lstat(carrier.socket, &status) == 0 ? status.st_ino : 0;
}

static void on_tick(evutil_socket_t fd, short what, void *userdata) {
        bool has_ports = forwards_exist(carrier.forwards);
        bool idle = !has_ports && carrier.clients == 0 &&
                    now_monotonic_ms() > carrier.used_at + LIMIT_REMOTE_IDLE_SECONDS * UINT64_C(1000);
        /* A logout takes the socket away, and the next carrier will want the ports. */
        if (idle || (carrier.clients == 0 && socket_inode() != carrier.socket_inode))
                event_base_loopbreak(carrier.base);
        else if (has_ports)
                uplink_want(carrier.uplink);
}

static void on_signal(evutil_socket_t number, short what, void *userdata) {
        event_base_loopbreak(carrier.base);
}

static struct evconnlistener *listener_new(int fd, evconnlistener_cb accepted) {
        fd_set_nonblocking(fd, true);
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        return must(
                evconnlistener_new(carrier.base, accepted, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd));
}

static void serve(void) {
        carrier.base = must(event_base_new());
        carrier.used_at = now_monotonic_ms();
        carrier.socket_inode = socket_inode();
        carrier.uplink = uplink_new(carrier.base, on_usable, NULL);
        carrier.forwards = forwards_new(carrier.base, carrier.uplink);
        struct evconnlistener *data = listener_new(CARRIER_DATA_FD, on_connection);
        struct evconnlistener *control = listener_new(CARRIER_CONTROL_FD, on_control);
        struct event *tick = must(event_new(carrier.base, -1, EV_PERSIST, on_tick, NULL));
        struct event *stop = must(evsignal_new(carrier.base, SIGTERM, on_signal, NULL));
        struct timeval interval = timeval_from_ms(TICK_MS);
        event_add(tick, &interval);
        event_add(stop, NULL);

        event_base_dispatch(carrier.base);

        forwards_free(carrier.forwards);
        evconnlistener_free(control);
        evconnlistener_free(data);
        uplink_free(carrier.uplink);
        event_free(stop);
        event_free(tick);
}

static bool is_socket(int fd) {
        struct stat status;
        return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode);
}

/* macOS starts with 256. */
static void raise_descriptor_limit(void) {
        struct rlimit limit;
        if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < DESCRIPTORS) {
                limit.rlim_cur = MIN(limit.rlim_max, DESCRIPTORS);
                setrlimit(RLIMIT_NOFILE, &limit);
        }
}

int carrier_run(Error *error) {
        if (!is_socket(CARRIER_DATA_FD) || !is_socket(CARRIER_CONTROL_FD))
                return error_set(error, EINVAL, "Use `sbxctl remote open`.", "only sbxctl itself starts this command");
        int r = rendezvous_path(RENDEZVOUS_CONTROL, &carrier.socket, error);
        if (r < 0)
                return r;

        /* It outlives the command that started it, and must keep none of its pipes or folders. */
        close_from(CARRIER_CONTROL_FD + 1);
        pid_t pid = chdir("/") < 0 ? -1 : fork();
        if (pid != 0)
                return pid < 0 ? error_system(error, errno, "cannot go into the background") : 0;

        signal(SIGPIPE, SIG_IGN);
        raise_descriptor_limit();
        serve();
        return 0;
}
