#include "daemon/broker/relay.h"

#include <sys/socket.h>
#include <unistd.h>

#include "daemon/broker/connect.h"

#define PIECE_BYTES (16 * KIB)

/* One direction. It reads only when all that it has read is written, which bounds its buffer. */
typedef struct Flow {
        struct evbuffer *buffer;
        bool ended, shut;
} Flow;

typedef struct Relay {
        Transfer *transfer;
        Forward *forward;
        int gate, proxy;
        Flow up, down;
        bool broken;
} Relay;

static void relay_free(Relay *relay) {
        transfer_free(relay->transfer);
        forward_free(relay->forward);
        fd_close(&relay->gate);
        evbuffer_free(relay->up.buffer);
        evbuffer_free(relay->down.buffer);
        free(relay);
}
DEFINE_SCOPED(Relay, relay_free);

static bool has_output(const Flow *flow) {
        return evbuffer_get_length(flow->buffer) > 0;
}

static bool wants_input(const Flow *flow) {
        return !flow->ended && !has_output(flow);
}

/* Each of these two returns whether anything happened. */
static bool flow_read(Relay *relay, Flow *flow) {
        char piece[PIECE_BYTES];
        bool up = flow == &relay->up;
        if (!wants_input(flow))
                return false;
        ssize_t n =
                up ? read(relay->gate, piece, sizeof(piece)) : transfer_receive(relay->transfer, piece, sizeof(piece));
        if (n < 0 && (up ? errno : -n) == EAGAIN)
                return false;

        if (n <= 0)
                flow->ended = true;
        else if (!relay->forward)
                evbuffer_add(flow->buffer, piece, (size_t)n);
        else if (up)
                relay->broken |= !forward_request(relay->forward, piece, (size_t)n, flow->buffer);
        else
                flow->ended = !forward_response(relay->forward, piece, (size_t)n, flow->buffer);
        return true;
}

static bool flow_write(Relay *relay, Flow *flow) {
        bool up = flow == &relay->up;
        if (flow->ended && !has_output(flow) && !flow->shut) {
                flow->shut = true;
                shutdown(up ? relay->proxy : relay->gate, SHUT_WR);
        }
        if (!has_output(flow))
                return false;

        size_t size = evbuffer_get_length(flow->buffer);
        const void *data = evbuffer_pullup(flow->buffer, -1);
        ssize_t n = up ? transfer_send(relay->transfer, data, size) : send(relay->gate, data, size, MSG_NOSIGNAL);
        if (n == 0 || (n < 0 && (up ? -n : errno) == EAGAIN))
                return false;

        /* A server that has stopped reading may still have said why. */
        evbuffer_drain(flow->buffer, n < 0 ? size : (size_t)n);
        flow->ended |= n < 0;
        relay->broken |= n < 0 && !up;
        return true;
}

static void relay_wait(Relay *relay) {
        short gate = (wants_input(&relay->up) ? POLLIN : 0) | (has_output(&relay->down) ? POLLOUT : 0);
        short proxy = (wants_input(&relay->down) ? POLLIN : 0) | (has_output(&relay->up) ? POLLOUT : 0);
        struct pollfd fds[] = { { relay->gate, gate }, { proxy ? relay->proxy : -1, proxy } };
        /* A gate that has hung up while we wait only to write to the proxy has sent more than the proxy takes. */
        if (poll(fds, N_ELEMENTS(fds), -1) < 0)
                relay->broken = errno != EINTR;
        else if (fds[0].revents & (POLLHUP | POLLERR) && !gate && !fds[1].revents)
                relay->broken = !relay->down.shut || poll(&fds[1], 1, LIMIT_DIAL_SECONDS * 1000) == 0;
}

static void relay_run(void *argument) {
        scoped(relay_free) Relay *relay = argument;
        while (!relay->broken) {
                bool moved = flow_read(relay, &relay->up);
                moved |= !relay->broken && flow_write(relay, &relay->up);
                moved |= flow_read(relay, &relay->down);
                moved |= flow_write(relay, &relay->down);
                if (relay->up.shut && relay->down.shut)
                        break;
                if (!moved)
                        relay_wait(relay);
        }
}

int relay_start(Transfer *transfer, Forward *forward, Error *error) {
        scoped(relay_free) Relay *relay = xnew(Relay);
        *relay = (Relay){
                transfer, forward, -1, transfer_socket(transfer), { must(evbuffer_new()) }, { must(evbuffer_new()) }
        };
        socket_tune(relay->proxy);

        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
                return error_system(error, errno, "cannot relay a connection");
        scoped_fd theirs = ends[0];
        relay->gate = ends[1];
        int r = thread_start(relay_run, relay, error);
        if (r < 0)
                return r;
        relay = NULL;
        return fd_move(&theirs);
}
