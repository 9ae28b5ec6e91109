/* One side of a proxied connection: a socket, perhaps under TLS, with a buffer each way. Nothing here blocks or calls
 * back, except to say that the socket has stirred. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <openssl/types.h>

#include "daemon/gate/monitor/meter.h"

typedef struct Wire {
        int fd;
        SSL *ssl;
        Meter *meter; /* optional: what is written passes it */
        struct event *event;
        void (*stirred)(void *userdata);
        void *userdata;
        bool readable, writable; /* until the socket says EAGAIN */

        struct evbuffer *sniffed; /* read before whatever the socket has */
        char *in;
        size_t in_start, in_end;
        struct evbuffer *out;
        struct evbuffer *sealed; /* TLS records for the socket */

        bool socket_ended;
        bool ended;            /* nothing follows what is in `in` */
        bool unsigned_end;     /* TLS ended without its closing alert */
        bool failed;           /* the end was a reset, or bad TLS */
        const char *tls_fault; /* OpenSSL's words for that */
        bool deaf;             /* the peer takes no more: output is dropped */
        bool ending, end_signed, end_sent;
} Wire;

/* Takes over `fd`. The wire must not move afterwards. */
void wire_open(Wire *wire, struct event_base *base, int fd, void (*stirred)(void *userdata), void *userdata);
/* With `reset`, the peer sees an error and not an end. It may be called twice. */
void wire_close(Wire *wire, bool reset);
/* Takes over `ssl`. The caller does its handshake, and calls wire_flush() but not wire_fill() meanwhile. */
void wire_use_tls(Wire *wire, SSL *ssl);

/* These two return whether anything changed. */
bool wire_fill(Wire *wire);
bool wire_flush(Wire *wire);
/* Ends the output once it is all written. Without `sign`, TLS ends without its closing alert. */
void wire_end(Wire *wire, bool sign);

size_t wire_backlog(const Wire *wire);
/* Whether whoever writes to it should pause. */
bool wire_is_full(const Wire *wire);

static inline const char *wire_input(const Wire *wire) {
        return wire->in + wire->in_start;
}

static inline size_t wire_available(const Wire *wire) {
        return wire->in_end - wire->in_start;
}

static inline void wire_consume(Wire *wire, size_t size) {
        wire->in_start += size;
}

static inline bool wire_is_spent(const Wire *wire) {
        return wire->ended && wire_available(wire) == 0;
}

/* Like evbuffer_remove_buffer(), but a small piece is copied: moved, each would keep a whole block of memory. */
void buffer_move(struct evbuffer *from, struct evbuffer *to, size_t size);
void buffer_clear(struct evbuffer *buffer);
/* OpenSSL's words for its oldest error. It forgets them all. */
const char *tls_take_error(void);
