/* The bytes of a JSON-RPC connection: lines, descriptors, back-pressure and the end. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"
#include "proto/rpc-private.h"

#define READ_BYTES (16 * KIB)
#define MESSAGES_PER_TURN 16 /* so that one busy connection cannot starve the rest */
#define PAUSE_AT_UNSENT_BYTES (64 * KIB)
#define OUTPUT_PIECE_BYTES (60 * KIB) /* a piece's memory is freed only once all of it is sent */
#define UNSENT_MESSAGES_MAX 8
#define HANG_UP_CHECK_MS 500

/* macOS cannot receive a descriptor as close-on-exec, so keep_fds() sets that. */
#ifdef __APPLE__
#define MSG_CMSG_CLOEXEC 0
#endif

typedef union FdControl {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
} FdControl;

static size_t message_max(const RpcPeer *peer) {
        return peer->spec->message_max ? peer->spec->message_max : LIMIT_MESSAGE_BYTES;
}

void *rpc_peer_userdata(const RpcPeer *peer) {
        return peer->userdata;
}

size_t rpc_peer_unsent_bytes(const RpcPeer *peer) {
        return peer->output ? evbuffer_get_length(peer->output) : 0;
}

size_t rpc_peer_held_bytes(const RpcPeer *peer) {
        return peer->ending ? 0 : evbuffer_get_length(peer->input) + rpc_peer_unsent_bytes(peer) + peer->batched_bytes;
}

void rpc_peer_tell_held(RpcPeer *peer) {
        if (peer->spec->held_changed && !peer->ending)
                peer->spec->held_changed(peer);
}

bool rpc_peer_has_ended(const RpcPeer *peer) {
        return peer->ending;
}

void rpc_peer_schedule(RpcPeer *peer) {
        /* A timer, not event_active(), so that the loop polls everybody else in between. */
        if (peer->turn)
                evtimer_add(peer->turn, &(struct timeval){ 0 });
}

static void set_reading(RpcPeer *peer, bool reading) {
        if (peer->stream && reading)
                bufferevent_enable(peer->stream, EV_READ);
        else if (peer->stream)
                bufferevent_disable(peer->stream, EV_READ);
        else if (peer->readable && reading)
                event_add(peer->readable, NULL);
        else if (peer->readable)
                event_del(peer->readable);
}

void rpc_peer_abort(RpcPeer *peer, const Error *why) {
        if (peer->ending)
                return;
        peer->ending = true;
        peer->why = *why;
        set_reading(peer, false);
        rpc_peer_schedule(peer);
}

static void abort_with(RpcPeer *peer, int code, const char *words) {
        Error why;
        error_format(&why, code, NULL, "%s", words);
        rpc_peer_abort(peer, &why);
}

void rpc_peer_pause(RpcPeer *peer, bool paused) {
        peer->paused = paused;
        rpc_peer_schedule(peer);
}

static ssize_t send_some(RpcPeer *peer) {
        struct evbuffer_iovec chunk;
        evbuffer_peek(peer->output, -1, NULL, &chunk, 1);
        struct iovec vector = { chunk.iov_base, chunk.iov_len };
        struct msghdr message = { .msg_iov = &vector, .msg_iovlen = 1 };
        FdControl control = { 0 };

        /* A descriptor travels with the first byte of its message. */
        RpcOutgoingFd *attached = NULL, *next = TAILQ_FIRST(&peer->outgoing_fds);
        if (next && next->position == peer->sent) {
                attached = next;
                next = TAILQ_NEXT(next, link);
                control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
                                                   .cmsg_level = SOL_SOCKET,
                                                   .cmsg_type = SCM_RIGHTS };
                memcpy(CMSG_DATA(&control.header), &attached->fd, sizeof(int));
                message.msg_control = &control;
                message.msg_controllen = sizeof(control);
        }
        if (next)
                vector.iov_len = MIN(vector.iov_len, next->position - peer->sent);

        ssize_t n = sendmsg(peer->fd, &message, MSG_NOSIGNAL);
        if (n > 0 && attached) {
                TAILQ_REMOVE(&peer->outgoing_fds, attached, link);
                close(attached->fd);
                free(attached);
        }
        return n;
}

static bool receive(RpcPeer *peer);

/* The other end may have said why before it left, as sbxd does to a connection past the limit. */
static void hear_last_words(RpcPeer *peer) {
        while (evbuffer_get_length(peer->input) < message_max(peer) && receive(peer))
                continue;
        peer->input_ended = true;
        evbuffer_drain(peer->output, evbuffer_get_length(peer->output));
        rpc_peer_schedule(peer);
}

static void flush(RpcPeer *peer) {
        while (evbuffer_get_length(peer->output) > 0) {
                ssize_t n = send_some(peer);
                if (n < 0 && (errno == EAGAIN || errno == EINTR)) {
                        event_add(peer->writable, NULL);
                        return;
                }
                if (n < 0) {
                        if (peer->spec->server_only)
                                abort_with(peer, ENOTCONN, "the connection closed");
                        else
                                hear_last_words(peer);
                        return;
                }
                peer->sent += (size_t)n;
                evbuffer_drain(peer->output, (size_t)n);
        }
}

void rpc_peer_send(RpcPeer *peer, json_t *message, int fd) {
        json_auto_t *owned = must(message);
        scoped_fd owned_fd = fd;
        if (peer->ending)
                return;
        if (!peer->spec->server_only && rpc_peer_unsent_bytes(peer) > UNSENT_MESSAGES_MAX * message_max(peer)) {
                abort_with(peer, ENOTCONN, "the other end stopped reading");
                return;
        }

        if (owned_fd >= 0 && !peer->stream) {
                RpcOutgoingFd *outgoing = xnew(RpcOutgoingFd);
                outgoing->position = peer->sent + rpc_peer_unsent_bytes(peer);
                outgoing->fd = fd_move(&owned_fd);
                TAILQ_INSERT_TAIL(&peer->outgoing_fds, outgoing, link);
        }

        scoped_free char *text = must(json_dumps(owned, JSON_COMPACT));
        size_t length = strlen(text);
        text[length] = '\n';
        for (size_t at = 0; at <= length; at += OUTPUT_PIECE_BYTES)
                evbuffer_add(peer->output, text + at, MIN(length + 1 - at, OUTPUT_PIECE_BYTES));
        if (!peer->stream)
                flush(peer);
        rpc_peer_tell_held(peer);
}

void rpc_peer_send_error(RpcPeer *peer, const Error *error) {
        rpc_peer_send(peer, json_pack("{ss sn so}", "jsonrpc", "2.0", "id", "error", rpc_error_to_json(error)), -1);
}

int rpc_peer_pop_fd(RpcPeer *peer) {
        if (peer->n_incoming_fds == 0)
                return -1;
        int fd = peer->incoming_fds[0];
        memmove(peer->incoming_fds, peer->incoming_fds + 1, --peer->n_incoming_fds * sizeof(int));
        return fd;
}

int rpc_peer_take_socket(RpcPeer *peer) {
        if (peer->ending || rpc_peer_unsent_bytes(peer) > 0)
                return -1;
        abort_with(peer, ENOTCONN, "the connection was handed over");
        event_del(peer->writable);
        return fd_move(&peer->fd);
}

static void keep_fd(RpcPeer *peer, int fd) {
        if (peer->n_incoming_fds < RPC_FDS_MAX) {
                peer->incoming_fds[peer->n_incoming_fds++] = fd;
                return;
        }
        fd_close(&fd);
        abort_with(peer, EPROTO, "too many descriptors arrived");
}

static void keep_fds(RpcPeer *peer, struct msghdr *message) {
        struct cmsghdr *header = CMSG_FIRSTHDR(message);
        /* One that we had no room for keeps its place, or its message could take the next one's. */
        if (!header && peer->spec->accept_fds && (message->msg_flags & MSG_CTRUNC))
                keep_fd(peer, -1);
        if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
                return;
        for (size_t i = 0; i < (header->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
                int fd;
                memcpy(&fd, CMSG_DATA(header) + i * sizeof(int), sizeof(int));
#ifdef __APPLE__
                fcntl(fd, F_SETFD, FD_CLOEXEC);
#endif
                keep_fd(peer, fd);
        }
}

/* Returns whether anything came. */
static bool receive(RpcPeer *peer) {
        char buffer[READ_BYTES];
        FdControl control;
        struct msghdr message = { .msg_iov = &(struct iovec){ buffer, sizeof(buffer) }, .msg_iovlen = 1 };
        if (peer->spec->accept_fds) {
                message.msg_control = &control;
                message.msg_controllen = sizeof(control);
        }

        ssize_t n = recvmsg(peer->fd, &message, MSG_CMSG_CLOEXEC);
        if (n > 0) {
                keep_fds(peer, &message);
                evbuffer_add(peer->input, buffer, (size_t)n);
        } else if (n == 0 || (errno != EAGAIN && errno != EINTR)) {
                peer->input_ended = true;
        }
        return n > 0;
}

static void refuse_long_message(RpcPeer *peer) {
        Error error;
        error_format(&error, EMSGSIZE, NULL, "the message is longer than %zu bytes", message_max(peer));
        rpc_peer_send_error(peer, &error);
        /* Closing at once would break the sender's write, and it might never read the error. */
        if (peer->spec->server_only)
                peer->draining = true;
        else
                rpc_peer_abort(peer, &error);
}

/* Returns whether there may be another. */
static bool handle_next_line(RpcPeer *peer) {
        size_t available = evbuffer_get_length(peer->input);
        if (available == 0)
                return false;

        struct evbuffer_ptr from;
        evbuffer_ptr_set(peer->input, &from, MIN(peer->scanned, available - 1), EVBUFFER_PTR_SET);
        ev_ssize_t newline = evbuffer_search(peer->input, "\n", 1, &from).pos;
        size_t length = newline >= 0 ? (size_t)newline : available;
        bool whole = newline >= 0 || peer->input_ended;
        peer->scanned = 0;

        if (!peer->draining && length > message_max(peer))
                refuse_long_message(peer);
        if (peer->draining || peer->ending) {
                evbuffer_drain(peer->input, available);
                peer->input_ended |= whole;
                return false;
        }
        if (!whole) {
                peer->scanned = available;
                return false;
        }

        scoped_free char *line = xcalloc(length + 1, 1);
        evbuffer_remove(peer->input, line, length);
        evbuffer_drain(peer->input, 1);
        if (strspn(line, " \t\r") < length)
                rpc_handle_line(peer, line, length);
        return true;
}

static bool takes_messages(const RpcPeer *peer) {
        return !peer->ending && !peer->paused &&
               !(peer->spec->server_only && rpc_peer_unsent_bytes(peer) > PAUSE_AT_UNSENT_BYTES);
}

static bool still_owes_answers(const RpcPeer *peer) {
        if (!peer->spec->server_only || (peer->n_calls == 0 && rpc_peer_unsent_bytes(peer) == 0))
                return false;
        struct pollfd state = { .fd = peer->fd };
        return peer->stream || poll(&state, 1, 0) == 0; /* a half-close is no hang-up */
}

static void release_transport(RpcPeer *peer) {
        struct event **events[] = { &peer->readable, &peer->writable };
        for (size_t i = 0; i < N_ELEMENTS(events); i++)
                if (*events[i])
                        event_free(ptr_move(events[i]));

        if (peer->stream) {
                bufferevent_flush(peer->stream, EV_WRITE, BEV_FINISHED);
                bufferevent_free(ptr_move(&peer->stream));
        } else if (peer->input) {
                evbuffer_free(peer->input);
                evbuffer_free(peer->output);
        }
        peer->input = peer->output = NULL;
        fd_close(&peer->fd);

        RpcOutgoingFd *outgoing, *next;
        TAILQ_FOREACH_SAFE(outgoing, &peer->outgoing_fds, link, next) {
                close(outgoing->fd);
                free(outgoing);
        }
        TAILQ_INIT(&peer->outgoing_fds);
        while (peer->n_incoming_fds > 0)
                fd_close(&peer->incoming_fds[--peer->n_incoming_fds]);
}

static void finish(RpcPeer *peer) {
        release_transport(peer);
        rpc_cancel_all(peer);
        if (peer->ended)
                return;
        peer->ended = true;
        if (peer->spec->closed)
                peer->spec->closed(peer, &peer->why);
}

static void take_turn(RpcPeer *unreferenced) {
        scoped(rpc_peer_unref) RpcPeer *peer = rpc_peer_ref(unreferenced);

        bool more = true;
        for (unsigned i = 0; i < MESSAGES_PER_TURN && more && takes_messages(peer); i++)
                more = handle_next_line(peer);

        if (!more && peer->input_ended && !peer->ending && !still_owes_answers(peer))
                abort_with(peer, ENOTCONN, "the connection closed");
        rpc_peer_tell_held(peer);
        if (peer->ending) {
                finish(peer);
                return;
        }
        if (more && takes_messages(peer))
                rpc_peer_schedule(peer);
        set_reading(peer, !more && !peer->input_ended);

        /* After a half-close, no event tells of the hang-up that should cancel the waiting calls. */
        struct timeval wait = timeval_from_ms(HANG_UP_CHECK_MS);
        if (peer->input_ended && !evtimer_pending(peer->turn, NULL))
                evtimer_add(peer->turn, &wait);
}

static void on_turn(evutil_socket_t fd, short what, void *userdata) {
        take_turn(userdata);
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        receive(userdata);
        take_turn(userdata);
}

static void on_writable(evutil_socket_t fd, short what, void *userdata) {
        flush(userdata);
        take_turn(userdata);
}

static void on_stream_data(struct bufferevent *stream, void *userdata) {
        take_turn(userdata);
}

static void on_stream_event(struct bufferevent *stream, short what, void *userdata) {
        RpcPeer *peer = userdata;
        if (what & (BEV_EVENT_EOF | BEV_EVENT_ERROR))
                peer->input_ended = true;
        if (what & BEV_EVENT_ERROR)
                abort_with(peer, ENOTCONN, "the connection closed");
        take_turn(peer);
}

static RpcPeer *peer_new(struct event_base *base, const RpcPeerSpec *spec, void *userdata) {
        RpcPeer *peer = xnew(RpcPeer);
        *peer = (RpcPeer){
                .spec = spec, .userdata = userdata, .references = 1, .base = base, .fd = -1, .answer_fd = -1
        };
        TAILQ_INIT(&peer->outgoing_fds);
        TAILQ_INIT(&peer->calls);
        TAILQ_INIT(&peer->pending);
        peer->turn = must(evtimer_new(base, on_turn, peer));
        rpc_peer_schedule(peer);
        return peer;
}

RpcPeer *rpc_peer_new(struct event_base *base, int fd, const RpcPeerSpec *spec, void *userdata) {
        RpcPeer *peer = peer_new(base, spec, userdata);
        fd_set_nonblocking(fd, true);
        peer->fd = fd;
        peer->input = must(evbuffer_new());
        peer->output = must(evbuffer_new());
        peer->readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, peer));
        peer->writable = must(event_new(base, fd, EV_WRITE, on_writable, peer));
        return peer;
}

RpcPeer *rpc_peer_new_stream(struct bufferevent *stream, const RpcPeerSpec *spec, void *userdata) {
        RpcPeer *peer = peer_new(bufferevent_get_base(stream), spec, userdata);
        peer->stream = stream;
        peer->input = bufferevent_get_input(stream);
        peer->output = bufferevent_get_output(stream);
        bufferevent_setcb(stream, on_stream_data, on_stream_data, on_stream_event, peer);
        bufferevent_enable(stream, EV_WRITE);
        return peer;
}

RpcPeer *rpc_peer_ref(RpcPeer *peer) {
        peer->references++;
        return peer;
}

void rpc_peer_unref(RpcPeer *peer) {
        if (--peer->references == 0)
                free(peer);
}

void rpc_peer_free(RpcPeer *peer) {
        if (!peer || !peer->turn) /* a callback of the first call may make a second */
                return;
        abort_with(peer, ENOTCONN, "the connection closed");
        peer->ended = true;
        event_free(ptr_move(&peer->turn));
        finish(peer);
        rpc_peer_unref(peer);
}
