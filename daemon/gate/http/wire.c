/* Sockets are watched by edge, so pausing and resuming a direction costs no system call. OpenSSL reaches the socket
 * through a BIO of ours: its own would try kernel TLS, which the gate's filter forbids, and writes one record a call.
 */
#include "daemon/gate/http/wire.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define INPUT_BYTES (64 * KIB)
#define BACKLOG_BYTES (64 * KIB)
#define RECORD_BYTES (16 * KIB)
#define SMALL_BYTES (4 * KIB)
/* Only TLS's own answers, to a peer that provokes them and does not read, can pile up this far. */
#define SEALED_MAX_BYTES (256 * KIB)

void buffer_move(struct evbuffer *from, struct evbuffer *to, size_t size) {
        char piece[SMALL_BYTES];
        if (size > sizeof(piece))
                evbuffer_remove_buffer(from, to, size);
        else if (size > 0)
                evbuffer_add(to, piece, (size_t)evbuffer_remove(from, piece, size));
}

void buffer_clear(struct evbuffer *buffer) {
        evbuffer_drain(buffer, evbuffer_get_length(buffer));
}

const char *tls_take_error(void) {
        const char *words = ERR_reason_error_string(ERR_get_error());
        ERR_clear_error();
        return words ? words : "unknown error";
}

static void on_socket(evutil_socket_t fd, short what, void *userdata) {
        Wire *wire = userdata;
        wire->readable |= !!(what & EV_READ);
        wire->writable |= !!(what & EV_WRITE);

        /* After a half-close, reading no longer tells that the peer has gone for good. */
        struct pollfd state = { .fd = fd };
        if (wire->ended && poll(&state, 1, 0) > 0 && (state.revents & POLLERR))
                wire->deaf = true;
        wire->stirred(wire->userdata);
}

void wire_open(Wire *wire, struct event_base *base, int fd, void (*stirred)(void *userdata), void *userdata) {
        *wire = (Wire){
                .fd = fd,
                .event = must(event_new(base, fd, EV_READ | EV_WRITE | EV_ET | EV_PERSIST, on_socket, wire)),
                .stirred = stirred,
                .userdata = userdata,
                .readable = true,
                .writable = true,
                .sniffed = must(evbuffer_new()),
                .in = must(malloc(INPUT_BYTES)),
                .out = must(evbuffer_new()),
                .sealed = must(evbuffer_new()),
        };
        if (event_add(wire->event, NULL) < 0)
                wire->socket_ended = wire->failed = wire->deaf = true;
}

void wire_close(Wire *wire, bool reset) {
        if (wire->fd < 0)
                return;
        if (reset)
                setsockopt(wire->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
        event_free(wire->event);
        SSL_free(wire->ssl);
        evbuffer_free(wire->sniffed);
        evbuffer_free(wire->out);
        evbuffer_free(wire->sealed);
        free(wire->in);
        close(wire->fd);
        *wire = (Wire){ .fd = -1 };
}

static size_t socket_read(Wire *wire, char *buffer, size_t size) {
        if (evbuffer_get_length(wire->sniffed) > 0)
                return (size_t)evbuffer_remove(wire->sniffed, buffer, size);
        if (!wire->readable || wire->socket_ended)
                return 0;

        ssize_t n = read(wire->fd, buffer, size);
        if (n > 0)
                return (size_t)n;
        if (n < 0 && errno == EAGAIN) {
                wire->readable = false;
        } else {
                wire->socket_ended = true;
                wire->failed |= n < 0;
        }
        return 0;
}

/* The socket's end is kept from OpenSSL, which would take it as fatal for the other direction too. */
static int bio_read(BIO *bio, char *buffer, size_t size, size_t *done) {
        BIO_clear_retry_flags(bio);
        *done = socket_read(BIO_get_data(bio), buffer, size);
        if (*done == 0)
                BIO_set_retry_read(bio);
        return *done > 0;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *done) {
        Wire *wire = BIO_get_data(bio);
        *done = size;
        return evbuffer_get_length(wire->sealed) < SEALED_MAX_BYTES && evbuffer_add(wire->sealed, data, size) == 0;
}

static long bio_control(BIO *bio, int command, long number, void *pointer) {
        return command == BIO_CTRL_FLUSH;
}

void wire_use_tls(Wire *wire, SSL *ssl) {
        static BIO_METHOD *method;
        if (!method) {
                method = must(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "wire"));
                BIO_meth_set_read_ex(method, bio_read);
                BIO_meth_set_write_ex(method, bio_write);
                BIO_meth_set_ctrl(method, bio_control);
        }
        BIO *bio = must(BIO_new(method));
        BIO_set_data(bio, wire);
        BIO_set_init(bio, 1);
        SSL_set_bio(ssl, bio, bio);
        wire->ssl = ssl;
}

static void tls_fail(Wire *wire) {
        wire->tls_fault = tls_take_error();
        wire->ended = wire->failed = wire->deaf = true;
}

static size_t tls_read(Wire *wire, char *buffer, size_t size) {
        if (!wire->readable && !SSL_has_pending(wire->ssl))
                return 0;
        size_t done;
        if (SSL_read_ex(wire->ssl, buffer, size, &done))
                return done;

        int error = SSL_get_error(wire->ssl, 0);
        if (error == SSL_ERROR_ZERO_RETURN)
                wire->ended = true;
        else if (error != SSL_ERROR_WANT_READ)
                tls_fail(wire);
        else if (wire->socket_ended)
                wire->ended = wire->unsigned_end = true;
        return 0;
}

static size_t plain_read(Wire *wire, char *buffer, size_t size) {
        size_t done = socket_read(wire, buffer, size);
        wire->ended = done == 0 && wire->socket_ended;
        return done;
}

bool wire_fill(Wire *wire) {
        if (wire->ended)
                return false;
        if (wire_available(wire) == 0)
                wire->in_start = wire->in_end = 0;

        size_t before = wire->in_end;
        while (wire->in_end < INPUT_BYTES) {
                size_t done =
                        (wire->ssl ? tls_read : plain_read)(wire, wire->in + wire->in_end, INPUT_BYTES - wire->in_end);
                if (done == 0)
                        break;
                wire->in_end += done;
        }
        return wire->in_end > before || wire->ended;
}

static void seal(Wire *wire) {
        while (!wire->deaf && evbuffer_get_length(wire->out) > 0 && evbuffer_get_length(wire->sealed) < BACKLOG_BYTES) {
                /* Small pieces share a record. A large one is not worth copying for that. */
                size_t size = evbuffer_get_contiguous_space(wire->out);
                size = MIN(size < SMALL_BYTES ? evbuffer_get_length(wire->out) : size, RECORD_BYTES);
                size_t done;
                if (SSL_write_ex(wire->ssl, evbuffer_pullup(wire->out, (ev_ssize_t)size), size, &done))
                        evbuffer_drain(wire->out, done);
                else
                        tls_fail(wire);
        }
        if (wire->end_signed && !wire->deaf && evbuffer_get_length(wire->out) == 0) {
                wire->end_signed = false;
                SSL_shutdown(wire->ssl);
                ERR_clear_error();
        }
}

/* Returns false if it has to wait, for the socket or for the monitor. */
static bool socket_write(Wire *wire, struct evbuffer *queue) {
        size_t size = meter_room(wire->meter, evbuffer_get_length(queue));
        if (size == 0)
                return false;
        int n = evbuffer_write_atmost(queue, wire->fd, (ev_ssize_t)size);
        if (n >= 0)
                meter_spend(wire->meter, (size_t)n);
        else if (errno == EAGAIN)
                wire->writable = false;
        else
                wire->deaf = wire->failed = true;
        return wire->writable;
}

bool wire_flush(Wire *wire) {
        struct evbuffer *queue = wire->ssl ? wire->sealed : wire->out;
        bool changed = false;
        while (wire->writable && !wire->deaf && !wire->end_sent) {
                if (wire->ssl)
                        seal(wire);
                if (evbuffer_get_length(queue) == 0) {
                        if (!wire->ending)
                                break;
                        shutdown(wire->fd, SHUT_WR);
                        wire->end_sent = true;
                } else if (!socket_write(wire, queue)) {
                        break;
                }
                changed = true;
        }
        if ((wire->deaf || wire->end_sent) && wire_backlog(wire) > 0) {
                buffer_clear(wire->out);
                buffer_clear(wire->sealed);
                changed = true;
        }
        return changed;
}

void wire_end(Wire *wire, bool sign) {
        if (wire->ending)
                return;
        wire->ending = true;
        wire->end_signed = sign && wire->ssl && SSL_is_init_finished(wire->ssl);
}

size_t wire_backlog(const Wire *wire) {
        return evbuffer_get_length(wire->out) + evbuffer_get_length(wire->sealed);
}

bool wire_is_full(const Wire *wire) {
        return wire_backlog(wire) >= BACKLOG_BYTES;
}
