/* HTTP/2 is two nghttp2 sessions: a server for the guest and a client for the origin. Their callbacks (http2.c) note
 * what has arrived, and each stream then acts on it (http2-stream.c). */
#pragma once

#include <nghttp2/nghttp2.h>

#include "daemon/gate/http/request.h"

typedef struct Side {
        Http2 *http;
        const char *name;
        Wire *wire;
        nghttp2_session *session;
        size_t unpaid; /* bytes received that the connection's window has not been given back */
        bool leaving;  /* it has said GOAWAY, or is gone */
} Side;

/* A stream as one side knows it, with the message that this side sends. */
typedef struct Leg {
        Side *side;
        int32_t id; /* 0 until the origin is asked */
        bool closed;
        bool reset; /* by us */
        uint32_t close_code;

        Head head, trailers;
        size_t block_bytes; /* of the header block being read */
        bool has_head;      /* the final one */
        struct evbuffer *body;
        size_t unpaid; /* the same, for the stream's window */
        bool ended;
        bool starved;   /* the other session waits for more of the body */
        bool delivered; /* the other session has sent the end */
} Leg;

typedef struct Stream {
        TAILQ_ENTRY(Stream) link;
        Http2 *http;
        Leg guest, origin;
        Request request;
        bool refused; /* the message in `origin` is the gate's own */
        size_t head_bytes;
} Stream;

struct Http2 {
        Proxy *proxy;
        Side guest, origin;
        TAILQ_HEAD(, Stream) streams;
        size_t n_streams;
        size_t n_asked; /* streams that are open at the origin */
        struct evbuffer *piece, *filtered;

        bool greeted, in_header_block;
        bool farewell_sent;
        uint32_t farewell_code;
        uint64_t period_start_ms;
        unsigned resets, idle_frames;
};

Stream *stream_new(Http2 *http, int32_t guest_id);
void stream_free(Stream *stream);
bool stream_is_over(const Stream *stream);

/* What a side has sent. */
void stream_take_headers(Stream *stream, Leg *leg, bool last);
void stream_take_data(Stream *stream, Leg *leg, const uint8_t *data, size_t size);
void stream_take_end(Stream *stream, Leg *leg);
void stream_take_close(Stream *stream, Leg *leg, uint32_t code);

void stream_advance(Stream *stream);
