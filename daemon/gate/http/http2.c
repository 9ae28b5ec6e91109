/* The two sessions of an HTTP/2 connection: their frames, their windows, floods, and their end. */
#include <string.h>

#include "daemon/gate/http/http2-private.h"
#include "proto/limits.h"

/* The origin's is larger because it is further away. */
#define GUEST_STREAM_WINDOW (256 << 10)
#define ORIGIN_STREAM_WINDOW (1 << 20)
#define CONNECTION_WINDOW (4 << 20)
/* Until this much waits in its streams, a connection's window stays open, so that stalled streams hold up no others. */
#define WAITING_MAX_BYTES (16 * MIB)
#define QUEUED_FRAMES_MAX LIMIT_HTTP2_QUEUED_FRAMES
#define FRAME_HEADER_BYTES 9
#define FLOOD_PERIOD_MS 10000

static bool is_guest(const Side *side) {
        return side == &side->http->guest;
}

static Leg *leg_on(Side *side, Stream *stream) {
        return is_guest(side) ? &stream->guest : &stream->origin;
}

static Stream *stream_find(Side *side, int32_t id) {
        return nghttp2_session_get_stream_user_data(side->session, id);
}

static int fail(Side *side, const char *words) {
        proxy_fail(side->http->proxy, "bad HTTP/2 from the %s: %s", side->name, words);
        return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int count_reset(Side *side) {
        return ++side->http->resets > LIMIT_HTTP2_RESETS ? fail(side, "too many streams were reset") : 0;
}

static int on_frame_begins(nghttp2_session *session, const nghttp2_frame_hd *header, void *userdata) {
        Side *side = userdata;
        Http2 *http = side->http;
        if (http->proxy->finished)
                return NGHTTP2_ERR_CALLBACK_FAILURE;
        if (!is_guest(side))
                return 0;
        if (++http->idle_frames > LIMIT_HTTP2_IDLE_FRAMES)
                return fail(side, "a flood of frames that carry nothing");

        /* Only one that comes before the response is rapid. Some versions of curl reset every finished stream. */
        Stream *stream = header->type == NGHTTP2_RST_STREAM ? stream_find(side, header->stream_id) : NULL;
        return stream && !stream->origin.has_head ? count_reset(side) : 0;
}

static int on_headers_begin(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Side *side = userdata;
        Http2 *http = side->http;
        if (is_guest(side) && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
                /* A stream that the guest has closed lives on here until the origin has been told. */
                if (http->n_streams >= (size_t)LIMIT_HTTP2_STREAMS + LIMIT_HTTP2_RESETS)
                        return fail(side, "too many streams");
                nghttp2_session_set_stream_user_data(session, frame->hd.stream_id,
                                                     stream_new(http, frame->hd.stream_id));
                http->in_header_block = true;
        }
        Stream *stream = stream_find(side, frame->hd.stream_id);
        if (stream)
                leg_on(side, stream)->block_bytes = 0;
        return 0;
}

/* nghttp2 has checked the characters, and that each of these comes at most once and where it belongs. */
static void take_pseudo_field(Head *head, const char *name, const char *value) {
        if (streq(name, ":status"))
                head->status = (unsigned)strtoul(value, NULL, 10);
        else if (streq(name, ":method"))
                head->method = xstrdup(value);
        else if (streq(name, ":path"))
                head->path = xstrdup(value);
        else if (streq(name, ":authority"))
                head->authority = xstrdup(value);
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                    const uint8_t *value, size_t value_size, uint8_t flags, void *userdata) {
        Side *side = userdata;
        Stream *stream = stream_find(side, frame->hd.stream_id);
        if (!stream || stream->refused)
                return 0;
        Leg *leg = leg_on(side, stream);
        Head *head = leg->has_head ? &leg->trailers : &leg->head;
        leg->block_bytes += name_size + value_size;
        stream->head_bytes += name_size + value_size + sizeof(Field) + sizeof(nghttp2_nv);
        if (leg->block_bytes > LIMIT_HTTP_HEAD_BYTES)
                return fail(side, "its headers are too long");

        if (name[0] == ':')
                take_pseudo_field(head, (const char *)name, (const char *)value);
        else if (head->n_fields < LIMIT_HTTP_FIELDS)
                head_add_sized(head, (const char *)name, name_size, (const char *)value, value_size);
        else
                return fail(side, "it has too many headers");
        return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *userdata) {
        Side *side = userdata;
        side->unpaid += size;
        side->http->idle_frames = 0;
        Stream *stream = stream_find(side, id);
        if (stream)
                stream_take_data(stream, leg_on(side, stream), data, size);
        return 0;
}

static bool frame_ends_stream(const nghttp2_frame *frame) {
        return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
               (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Side *side = userdata;
        Http2 *http = side->http;
        if (is_guest(side)) {
                http->greeted = true;
                http->in_header_block = false;
                proxy_await(http->proxy, NULL);
        } else if (frame->hd.type == NGHTTP2_GOAWAY) {
                side->leaving = true;
                http->farewell_code = frame->goaway.error_code;
        }

        Stream *stream = stream_find(side, frame->hd.stream_id);
        if (stream && frame->hd.type == NGHTTP2_HEADERS) {
                http->idle_frames = 0;
                stream_take_headers(stream, leg_on(side, stream), frame_ends_stream(frame));
        }
        if (stream && frame_ends_stream(frame) && !http->proxy->finished)
                stream_take_end(stream, leg_on(side, stream));
        return 0;
}

static int on_bad_frame(nghttp2_session *session, const nghttp2_frame *frame, int code, void *userdata) {
        Side *side = userdata;
        if (!is_guest(side))
                return 0; /* nghttp2 resets the stream or ends the session, and the guest is told of that */
        /* These two can happen to a client that means no harm. */
        if (code == NGHTTP2_ERR_REFUSED_STREAM || code == NGHTTP2_ERR_STREAM_CLOSED)
                return count_reset(side);
        return fail(side, nghttp2_strerror(code));
}

/* Some faults show only in what nghttp2 answers of its own accord. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *userdata) {
        Side *side = userdata;
        Stream *stream = stream_find(side, frame->hd.stream_id);
        if (stream && frame_ends_stream(frame))
                (is_guest(side) ? &stream->origin : &stream->guest)->delivered = true;

        if (frame->hd.type == NGHTTP2_GOAWAY && frame->goaway.error_code != NGHTTP2_NO_ERROR &&
            !(is_guest(side) && frame->goaway.error_code == side->http->farewell_code))
                fail(side, nghttp2_http2_strerror(frame->goaway.error_code));
        if (frame->hd.type == NGHTTP2_RST_STREAM && is_guest(side) && stream && !stream->guest.reset)
                fail(side, "a stream broke the protocol, or its stated length");
        return 0;
}

static int on_body_sent(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header, size_t size,
                        nghttp2_data_source *source, void *userdata) {
        Side *side = userdata;
        Leg *from = source->ptr;
        evbuffer_add(side->wire->out, header, FRAME_HEADER_BYTES);
        buffer_move(from->body, side->wire->out, size);
        side->http->idle_frames = 0;
        return wire_is_full(side->wire) ? NGHTTP2_ERR_PAUSE : 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *userdata) {
        Side *side = userdata;
        Stream *stream = stream_find(side, id);
        if (stream)
                stream_take_close(stream, leg_on(side, stream), code);
        /* A server session may remember a closed stream for longer than we do. */
        nghttp2_session_set_stream_user_data(session, id, NULL);
        return 0;
}

static bool side_receive(Side *side) {
        size_t size = wire_available(side->wire);
        if (size == 0 || !side->session)
                return false;
        ssize_t r = nghttp2_session_mem_recv(side->session, (const uint8_t *)wire_input(side->wire), size);
        wire_consume(side->wire, size);
        if (r < 0)
                fail(side, nghttp2_strerror((int)r));
        else if (nghttp2_session_get_outbound_queue_size(side->session) > QUEUED_FRAMES_MAX)
                fail(side, "it does not read the answers to its frames");
        return true;
}

static bool side_send(Side *side) {
        size_t before = wire_backlog(side->wire);
        while (side->session && !wire_is_full(side->wire)) {
                const uint8_t *data;
                ssize_t size = nghttp2_session_mem_send(side->session, &data);
                if (size < 0)
                        fail(side, nghttp2_strerror((int)size));
                if (size <= 0)
                        break;
                evbuffer_add(side->wire->out, data, (size_t)size);
        }
        return wire_backlog(side->wire) > before;
}

static void side_pay(Side *side, size_t waiting) {
        if (side->session && side->unpaid > 0 && waiting < WAITING_MAX_BYTES) {
                nghttp2_session_consume_connection(side->session, side->unpaid);
                side->unpaid = 0;
        }
}

static bool side_is_over(const Side *side) {
        return wire_is_spent(side->wire) ||
               (!nghttp2_session_want_read(side->session) && !nghttp2_session_want_write(side->session));
}

/* Responses that have arrived whole still go to the guest. */
static void lose_origin(Http2 *http) {
        Stream *stream;
        TAILQ_FOREACH(stream, &http->streams, link)
                stream_take_close(stream, &stream->origin, NGHTTP2_INTERNAL_ERROR);
        nghttp2_session_del(ptr_move(&http->origin.session));
        http->origin.leaving = true;
}

static void advance_streams(Http2 *http) {
        size_t uploads = 0, downloads = 0, others = 0;
        Stream *stream, *next;
        TAILQ_FOREACH_SAFE(stream, &http->streams, link, next) {
                if (stream_is_over(stream)) {
                        stream_free(stream);
                        continue;
                }
                stream_advance(stream);
                /* A body that is being collected does not move until it is whole, so it must not close the window. */
                *(stream->request.collecting ? &others : &uploads) += evbuffer_get_length(stream->guest.body);
                downloads += evbuffer_get_length(stream->origin.body);
                others += stream->head_bytes;
        }
        side_pay(&http->guest, uploads);
        side_pay(&http->origin, downloads);
        if (!proxy_hold(http->proxy, uploads + downloads + others))
                proxy_fail(http->proxy, "the gate holds too much of requests and responses at once");
}

static void pass_on_farewell(Http2 *http) {
        if (!http->origin.leaving || http->farewell_sent)
                return;
        http->farewell_sent = true;
        nghttp2_submit_goaway(http->guest.session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(http->guest.session), http->farewell_code, NULL,
                              0);
}

static void say_why(Http2 *http) {
        const char *fault = http->proxy->fault;
        side_send(&http->guest);
        nghttp2_submit_goaway(http->guest.session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(http->guest.session), NGHTTP2_PROTOCOL_ERROR,
                              (const uint8_t *)fault, strlen(fault));
        side_send(&http->guest);
}

static bool http2_step(Proxy *proxy) {
        Http2 *http = proxy->http2;
        uint64_t now = now_monotonic_ms();
        if (now - http->period_start_ms > FLOOD_PERIOD_MS) {
                http->period_start_ms = now;
                http->resets = http->idle_frames = 0;
        }

        bool changed = side_receive(&http->guest);
        changed |= side_receive(&http->origin);
        if (http->origin.session && side_is_over(&http->origin))
                lose_origin(http);
        if (!proxy->finished)
                advance_streams(http);
        if (proxy->finished) {
                say_why(http);
                return true;
        }

        pass_on_farewell(http);
        changed |= side_send(&http->origin);
        changed |= side_send(&http->guest);
        proxy_await(proxy, !http->greeted ? "the HTTP/2 preface" : http->in_header_block ? "a request's head" : NULL);
        if (side_is_over(&http->guest))
                proxy_finish(proxy);
        return changed;
}

static nghttp2_session_callbacks *callbacks_new(void) {
        nghttp2_session_callbacks *callbacks = NULL;
        nghttp2_session_callbacks_new(&callbacks);
        nghttp2_session_callbacks_set_on_begin_frame_callback(must(callbacks), on_frame_begins);
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_headers_begin);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_bad_frame);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, on_body_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        return callbacks;
}

static void side_open(Side *side, const nghttp2_settings_entry *settings, size_t n_settings) {
        nghttp2_session_callbacks *callbacks = callbacks_new();
        nghttp2_option *options = NULL;
        nghttp2_option_new(&options);
        nghttp2_option_set_no_auto_window_update(must(options), 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_peer_max_concurrent_streams(options, LIMIT_HTTP2_STREAMS);
        nghttp2_option_set_max_send_header_block_length(options, (size_t)4 * LIMIT_HTTP_HEAD_BYTES);
#ifdef HAVE_NGHTTP2_RESET_LIMIT
        /* Its own limit counts the resets of finished streams too. */
        nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
#endif
        (is_guest(side) ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&side->session, callbacks, side,
                                                                                     options);
        nghttp2_option_del(options);
        nghttp2_session_callbacks_del(callbacks);

        nghttp2_submit_settings(must(side->session), NGHTTP2_FLAG_NONE, settings, n_settings);
        nghttp2_session_set_local_window_size(side->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

void http2_start(Proxy *proxy) {
        static const nghttp2_settings_entry for_guest[] = {
                { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, LIMIT_HTTP2_STREAMS },
                { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, GUEST_STREAM_WINDOW },
                { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HTTP_HEAD_BYTES },
        };
        static const nghttp2_settings_entry for_origin[] = {
                { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 },
                { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, ORIGIN_STREAM_WINDOW },
                { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, LIMIT_HTTP_HEAD_BYTES },
        };
        Http2 *http = proxy->http2 = xnew(Http2);
        *http = (Http2){
                .proxy = proxy,
                .guest = { .http = http, .name = "guest", .wire = &proxy->guest },
                .origin = { .http = http, .name = "origin", .wire = &proxy->origin },
                .streams = TAILQ_HEAD_INITIALIZER(http->streams),
                .piece = must(evbuffer_new()),
                .filtered = must(evbuffer_new()),
        };
        side_open(&http->guest, for_guest, N_ELEMENTS(for_guest));
        side_open(&http->origin, for_origin, N_ELEMENTS(for_origin));
        proxy->step = http2_step;
}

void http2_free(Http2 *http) {
        if (!http)
                return;
        nghttp2_session_del(http->guest.session);
        nghttp2_session_del(http->origin.session);
        while (!TAILQ_EMPTY(&http->streams))
                stream_free(TAILQ_FIRST(&http->streams));
        evbuffer_free(http->piece);
        evbuffer_free(http->filtered);
        free(http);
}
