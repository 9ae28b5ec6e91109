/* One request and its response in HTTP/2. A side gets its window back only as the other side takes the bytes, so a slow
 * reader slows its own stream's sender and nothing else. */
#include <stdio.h>
#include <string.h>

#include "daemon/gate/http/http2-private.h"

#define PSEUDO_FIELDS_MAX 4

Stream *stream_new(Http2 *http, int32_t guest_id) {
        Stream *stream = xnew(Stream);
        stream->http = http;
        stream->request.proxy = http->proxy;
        stream->guest = (Leg){ .side = &http->guest, .id = guest_id, .body = must(evbuffer_new()) };
        stream->origin = (Leg){ .side = &http->origin, .body = must(evbuffer_new()) };
        TAILQ_INSERT_TAIL(&http->streams, stream, link);
        http->n_streams++;
        return stream;
}

static void leg_destroy(Leg *leg) {
        head_clear(&leg->head);
        head_clear(&leg->trailers);
        evbuffer_free(leg->body);
}

void stream_free(Stream *stream) {
        TAILQ_REMOVE(&stream->http->streams, stream, link);
        stream->http->n_streams--;
        request_clear(&stream->request);
        leg_destroy(&stream->guest);
        leg_destroy(&stream->origin);
        free(stream);
}

static bool leg_is_open(const Leg *leg) {
        return leg->id != 0 && !leg->closed;
}

bool stream_is_over(const Stream *stream) {
        return !leg_is_open(&stream->guest) && !leg_is_open(&stream->origin);
}

static void leg_reset(Leg *leg, uint32_t code) {
        if (!leg_is_open(leg) || leg->reset)
                return;
        leg->reset = true;
        nghttp2_submit_rst_stream(leg->side->session, NGHTTP2_FLAG_NONE, leg->id, code);
}

typedef struct Block {
        nghttp2_nv *fields;
        size_t count;
        char status[12];
} Block;

static void block_add(Block *block, const char *name, const char *value) {
        block->fields[block->count++] = (nghttp2_nv){
                .name = (uint8_t *)name, .namelen = strlen(name), .value = (uint8_t *)value, .valuelen = strlen(value)
        };
}

static void block_destroy(Block *block) {
        free(block->fields);
}

#define scoped_block __attribute__((cleanup(block_destroy))) Block

/* It points into the head. nghttp2 copies it, and puts the names in lower case. */
static void block_fill(Block *block, const Head *head, const Proxy *proxy) {
        block->fields = xcalloc(head->n_fields + PSEUDO_FIELDS_MAX, sizeof(nghttp2_nv));
        if (head->method) {
                block_add(block, ":method", head->method);
                block_add(block, ":scheme", proxy->site.tls ? "https" : "http");
                block_add(block, ":authority", head->authority);
                block_add(block, ":path", head->path);
        } else if (head->status != 0) {
                snprintf(block->status, sizeof(block->status), "%u", head->status);
                block_add(block, ":status", block->status);
        }
        for (size_t i = 0; i < head->n_fields; i++)
                block_add(block, head->fields[i].name, head->fields[i].value);
}

/* Only says how much there is. The bytes go straight to the wire, in http2.c. */
static ssize_t on_body_wanted(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room, uint32_t *flags,
                              nghttp2_data_source *source, void *userdata) {
        Leg *from = source->ptr;
        size_t size = evbuffer_get_length(from->body);
        if (size == 0 && !from->ended) {
                from->starved = true;
                return NGHTTP2_ERR_DEFERRED;
        }
        *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
        if (size > room || !from->ended)
                return (ssize_t)MIN(size, room);

        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (from->trailers.n_fields > 0) {
                scoped_block block = { 0 };
                block_fill(&block, &from->trailers, from->side->http->proxy);
                *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
                if (nghttp2_submit_trailer(session, id, block.fields, block.count) != 0)
                        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
        return (ssize_t)size;
}

static bool leg_has_only_head(const Leg *leg) {
        return leg->ended && evbuffer_get_length(leg->body) == 0 && leg->trailers.n_fields == 0;
}

static void send_response(Stream *stream, const Head *head) {
        if (!leg_is_open(&stream->guest) || stream->guest.reset)
                return;
        nghttp2_session *session = stream->http->guest.session;
        nghttp2_data_provider body = { .source.ptr = &stream->origin, .read_callback = on_body_wanted };
        scoped_block block = { 0 };
        block_fill(&block, head, stream->http->proxy);
        int r = head->status < 200 ? nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->guest.id, NULL,
                                                            block.fields, block.count, NULL)
                                   : nghttp2_submit_response(session, stream->guest.id, block.fields, block.count,
                                                             leg_has_only_head(&stream->origin) ? NULL : &body);
        if (r < 0)
                leg_reset(&stream->guest, NGHTTP2_INTERNAL_ERROR);
}

static void send_request(Stream *stream) {
        Http2 *http = stream->http;
        nghttp2_data_provider body = { .source.ptr = &stream->guest, .read_callback = on_body_wanted };
        scoped_block block = { 0 };
        block_fill(&block, &stream->guest.head, http->proxy);
        int32_t id = nghttp2_submit_request(http->origin.session, NULL, block.fields, block.count,
                                            leg_has_only_head(&stream->guest) ? NULL : &body, stream);
        if (id < 0) {
                http->origin.leaving = true; /* its stream numbers are used up */
                leg_reset(&stream->guest, NGHTTP2_REFUSED_STREAM);
                return;
        }
        stream->origin.id = id;
        http->n_asked++;
}

static void refuse(Stream *stream, unsigned status, const char *words) {
        Leg *origin = &stream->origin;
        leg_reset(origin, NGHTTP2_CANCEL);
        head_clear(&origin->head);
        refusal_make(status, words, &stream->guest.head, &origin->head, origin->body);
        stream->refused = origin->has_head = origin->ended = true;
        send_response(stream, &origin->head);
}

static void take_request_headers(Stream *stream) {
        Proxy *proxy = stream->http->proxy;
        Leg *guest = &stream->guest;
        Error error;
        if (guest->has_head) {
                if (request_check_trailers(&guest->trailers, &error) < 0) {
                        leg_reset(&stream->origin, NGHTTP2_CANCEL);
                        proxy_fail(proxy, "%s", error.message);
                }
                return;
        }
        guest->has_head = true;
        unsigned status = request_check(&proxy->site, &guest->head, true, &error);
        if (status != 0) {
                refuse(stream, status, error.message);
                proxy_fail(proxy, "%s", error.message);
        }
}

static void take_response_headers(Stream *stream, bool last) {
        Leg *origin = &stream->origin;
        if (origin->has_head) {
                stream_take_end(stream, origin);
                exchange_response(stream->request.exchange, &origin->trailers);
                return;
        }
        ExchangeVerdict verdict = exchange_response(stream->request.exchange, &origin->head);
        if (verdict.action == EXCHANGE_REFUSE) {
                refuse(stream, verdict.status, verdict.words);
                return;
        }
        origin->has_head = origin->head.status >= 200;
        /* gRPC tells a response that ends with its head from one that ends with an empty body. */
        if (last)
                stream_take_end(stream, origin);
        if (origin->head.status != 100 || !stream->request.continued)
                send_response(stream, &origin->head);
        head_clear(&origin->head);
}

void stream_take_headers(Stream *stream, Leg *leg, bool last) {
        if (stream->refused)
                return;
        if (leg == &stream->guest)
                take_request_headers(stream);
        else
                take_response_headers(stream, last);
}

static void filter_response(Stream *stream, bool end) {
        Http2 *http = stream->http;
        exchange_response_body(stream->request.exchange, http->piece, http->filtered, end);
        buffer_move(http->filtered, stream->origin.body, evbuffer_get_length(http->filtered));
}

void stream_take_data(Stream *stream, Leg *leg, const uint8_t *data, size_t size) {
        leg->unpaid += size;
        if (stream->refused)
                return;
        if (leg == &stream->guest) {
                evbuffer_add(leg->body, data, size);
        } else {
                evbuffer_add(stream->http->piece, data, size);
                filter_response(stream, false);
        }
}

void stream_take_end(Stream *stream, Leg *leg) {
        if (leg == &stream->origin && !leg->ended)
                filter_response(stream, true);
        leg->ended = true;
}

void stream_take_close(Stream *stream, Leg *leg, uint32_t code) {
        if (!leg_is_open(leg))
                return;
        leg->closed = true;
        leg->close_code = code;
        if (leg == &stream->origin)
                stream->http->n_asked--;
}

/* Only once the origin has room, so that no request waits in a queue with a verdict that has grown old. */
static void judge(Stream *stream) {
        Http2 *http = stream->http;
        Leg *guest = &stream->guest;
        if (http->origin.leaving) {
                leg_reset(guest, NGHTTP2_REFUSED_STREAM);
                return;
        }
        if (wire_is_full(http->origin.wire) ||
            http->n_asked >=
                    nghttp2_session_get_remote_settings(http->origin.session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS))
                return;

        ExchangeVerdict verdict = request_judge(&stream->request, &guest->head, guest->body, guest->ended);
        if (verdict.action == EXCHANGE_NEED_BODY)
                send_response(stream, &(Head){ .status = 100 });
        else if (verdict.action == EXCHANGE_REFUSE)
                refuse(stream, verdict.status, verdict.words);
        else if (verdict.action == EXCHANGE_FORWARD)
                send_request(stream);
}

static void pass_on_close(Stream *stream) {
        Leg *guest = &stream->guest, *origin = &stream->origin;
        /* After an ordinary close, the rest of an upload may still be on its way to the origin. */
        if (guest->closed && !(guest->ended && origin->delivered))
                leg_reset(origin, guest->close_code != NGHTTP2_NO_ERROR ? guest->close_code : NGHTTP2_CANCEL);
        if (!origin->closed && !stream->refused)
                return;

        buffer_clear(guest->body);
        if (origin->ended ? origin->delivered : evbuffer_get_length(origin->body) == 0)
                leg_reset(guest, origin->ended ? NGHTTP2_NO_ERROR : origin->close_code);
}

static void keep_flowing(Leg *from, Leg *to, size_t free_allowance) {
        size_t waiting = evbuffer_get_length(from->body);
        if (from->starved && leg_is_open(to) && (waiting > 0 || from->ended)) {
                from->starved = false;
                nghttp2_session_resume_data(to->side->session, to->id);
        }
        size_t still_owed = waiting <= free_allowance ? 0 : MIN(from->unpaid, waiting);
        if (from->unpaid > still_owed && leg_is_open(from) && !from->ended)
                nghttp2_session_consume_stream(from->side->session, from->id, from->unpaid - still_owed);
        from->unpaid = still_owed;
}

void stream_advance(Stream *stream) {
        Leg *guest = &stream->guest, *origin = &stream->origin;
        if (guest->has_head && !guest->closed && !guest->reset && origin->id == 0 && !stream->refused)
                judge(stream);
        pass_on_close(stream);
        keep_flowing(guest, origin, stream->request.collecting && origin->id == 0 ? stream->request.body_max : 0);
        keep_flowing(origin, guest, 0);
}
