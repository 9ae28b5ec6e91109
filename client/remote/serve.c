#include "client/remote/serve.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "client/link.h"
#include "client/remote/splice.h"
#include "proto/channel/channel.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/portable.h"

typedef struct Server {
        const char *socket;
        struct event_base *base;
        RpcPeer *peer;
} Server;

int serve_connect(const char *socket, Error *error) {
        scoped(link_free) Link *link = link_new(socket);
        int r = link_connect(link, error);
        if (r == -EACCES)
                return error_set(error, EACCES,
                                 "Ask its administrator to add you to the group sbx. `sbxctl remote close` then has "
                                 "the next command log in anew.",
                                 "you may not use the socket of sbxd, %s", socket);
        return r < 0 ? r : fd_move(&link->fd);
}

/* A channel takes one socket, and sshd gives two pipes. */
static int pump_socket = -1;

static void pump(int from, int to, int patience_ms) {
        char bytes[32 * KIB];
        for (;;) {
                if (patience_ms >= 0 && poll_any(&(struct pollfd){ from, POLLIN }, 1, patience_ms) == 0)
                        break;
                ssize_t n = read(from, bytes, sizeof(bytes));
                if (n < 0 && errno == EINTR)
                        continue;
                if (n <= 0 || write_all(to, bytes, (size_t)n) < 0)
                        break;
        }
        shutdown(pump_socket, SHUT_RDWR);
}

/* A laptop that was closed says no goodbye, and a session waits for an attached client to take its output. */
static void *pump_in(void *unused) {
        pump(STDIN_FILENO, pump_socket, LIMIT_REMOTE_SILENCE_SECONDS * 1000);
        return NULL;
}

static void *pump_out(void *unused) {
        pump(pump_socket, STDOUT_FILENO, -1);
        return NULL;
}

/* Returns the channel's socket. */
static int pumps_start(Error *error) {
        int ends[2];
        if (socketpair_cloexec(ends) < 0)
                return error_system(error, errno, "cannot make a socket");
        scoped_fd ours = ends[0];
        pump_socket = ends[1];

        void *(*const pumps[])(void *) = { pump_in, pump_out };
        for (size_t i = 0; i < N_ELEMENTS(pumps); i++) {
                pthread_t thread;
                int r = pthread_create(&thread, NULL, pumps[i], NULL);
                if (r != 0)
                        return error_system(error, r, "cannot start a thread");
                pthread_detach(thread);
        }
        return fd_move(&ours);
}

static void on_peer_closed(RpcPeer *peer, const Error *why) {
        event_base_loopbreak(((Server *)rpc_peer_userdata(peer))->base);
}

static void on_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        static const RpcMethod *const tables[] = { serve_methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .server_only = true, .closed = on_peer_closed };
        Server *server = userdata;
        server->peer = rpc_peer_new_stream(control, &spec, server);
}

static void on_opened(Channel *channel, struct bufferevent *stream, json_t *header, void *userdata) {
        Server *server = userdata;
        Error error;
        int fd = streq(json_get_string(header, "kind"), "sbxd")
                         ? serve_connect(server->socket, &error)
                         : error_set(&error, EOPNOTSUPP, "Upgrade the server.", "its sbxctl has no such stream");
        if (fd >= 0) {
                splice_start(stream, fd, NULL, NULL);
                return;
        }
        scoped_free char *line = refusal_line(&error);
        bufferevent_write(stream, line, strlen(line));
        channel_stream_close(stream);
}

static void on_closed(Channel *channel, const Error *why, void *userdata) {
        event_base_loopbreak(((Server *)userdata)->base);
}

int serve_run(const char *socket, Error *error) {
        static const ChannelSpec spec = { on_ready, on_opened, on_closed };
        signal(SIGPIPE, SIG_IGN);
        int fd = pumps_start(error);
        if (fd < 0)
                return fd;

        Server server = { socket, must(event_base_new()) };
        Channel *channel = channel_new(server.base, fd, CHANNEL_GUEST, &spec, &server);
        event_base_dispatch(server.base);
        if (server.peer)
                rpc_peer_free(server.peer);
        channel_free(channel);
        /* Connections that still have bytes for sbxd end with the process. */
        return 0;
}
