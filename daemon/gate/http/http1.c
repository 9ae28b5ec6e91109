/* HTTP/1.0 and 1.1. One request is under way at a time: a pipelined one stays unread until the response before it is
 * complete, so each response belongs to a known request. Request and response bodies flow side by side. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "daemon/gate/http/reader.h"
#include "daemon/gate/http/request.h"

typedef enum Progress {
        PROGRESS_HEAD,    /* the head is being read */
        PROGRESS_JUDGING, /* requests only */
        PROGRESS_BODY,    /* the head was passed on */
        PROGRESS_DONE,
} Progress;

struct Http1 {
        Proxy *proxy;
        Reader from_guest, from_origin;
        Progress asking, answering;
        Request request;
        bool wants_websocket;
        struct evbuffer *scratch;
};

static void write_text(struct evbuffer *out, const char *text) {
        evbuffer_add(out, text, strlen(text));
}

static void write_field(struct evbuffer *out, const char *name, const char *value) {
        write_text(out, name);
        write_text(out, ": ");
        write_text(out, value);
        write_text(out, "\r\n");
}

static void write_fields(struct evbuffer *out, const Head *head) {
        for (size_t i = 0; i < head->n_fields; i++)
                write_field(out, head->fields[i].name, head->fields[i].value);
        write_text(out, "\r\n");
}

static void write_response_head(struct evbuffer *out, const Head *head, unsigned minor_version) {
        evbuffer_add_printf(out, "HTTP/1.%u %u %s\r\n", minor_version, head->status, head->reason ? head->reason : "");
        write_fields(out, head);
}

/* Drains `body`. Once the message is complete, ends it too. */
static void write_body(struct evbuffer *out, struct evbuffer *body, const Reader *message) {
        size_t size = evbuffer_get_length(body);
        if (size > 0 && message->chunked)
                evbuffer_add_printf(out, "%zx\r\n", size);
        buffer_move(body, out, size);
        if (size > 0 && message->chunked)
                write_text(out, "\r\n");
        if (message->complete && message->chunked) {
                write_text(out, "0\r\n");
                write_fields(out, &message->trailers);
        }
}

static void write_refusal(Http1 *http, unsigned status, const char *words, bool last) {
        struct evbuffer *out = http->proxy->guest.out;
        Head head;
        refusal_make(status, words, &http->from_guest.head, &head, http->scratch);
        head.reason = xstrdup("Refused by the sandbox");
        if (last)
                head_add(&head, "Connection", "close");
        write_response_head(out, &head, 1);
        buffer_move(http->scratch, out, evbuffer_get_length(http->scratch));
        head_clear(&head);
}

/* Tells the guest why, unless that would land inside a response. */
static bool fail(Http1 *http, unsigned status, const char *words) {
        if (http->answering == PROGRESS_HEAD)
                write_refusal(http, status, words, true);
        else if (http->answering == PROGRESS_BODY && http->from_origin.until_close)
                http->proxy->broken = true;
        proxy_fail(http->proxy, "%s", words);
        return true;
}

static void begin_next(Http1 *http) {
        request_clear(&http->request);
        reader_reset(&http->from_guest);
        reader_reset(&http->from_origin);
        http->asking = http->answering = PROGRESS_HEAD;
}

static int feed(Reader *reader, Wire *wire, Error *error) {
        if (reader->complete || wire_available(wire) == 0)
                return 0;
        ssize_t taken = reader_feed(reader, wire_input(wire), wire_available(wire), error);
        if (taken < 0)
                return (int)taken;
        wire_consume(wire, (size_t)taken);
        return 1;
}

static bool has_body(const Reader *request) {
        return request->chunked || !request->complete || evbuffer_get_length(request->body) > 0;
}

static bool names_websocket(const Head *head) {
        return head_count(head, "upgrade") == 1 && strcasecmp(head_get(head, "upgrade"), "websocket") == 0;
}

/* Any other upgrade, such as to HTTP/2, would carry requests that we do not see. It is only an offer, so it is dropped
 * and the request goes on. */
static void limit_upgrade(Http1 *http) {
        Head *head = &http->from_guest.head;
        http->wants_websocket = names_websocket(head) && streq(head->method, "GET") && !has_body(&http->from_guest);
        if (http->wants_websocket || !head_get(head, "upgrade"))
                return;
        head_remove(head, "upgrade");
        head_remove(head, "http2-settings");
        head_set(head, "Connection", http->from_guest.keep_alive ? "keep-alive" : "close");
}

static bool accept_request(Http1 *http) {
        Reader *reader = &http->from_guest;
        Error error;
        unsigned status = request_check(&http->proxy->site, &reader->head, reader->minor_version == 1, &error);
        if (status != 0)
                return fail(http, status, error.message);
        limit_upgrade(http);
        /* Some servers leave such a body unread, and would take it for the next request. */
        if (has_body(reader) && (streq(reader->head.method, "GET") || streq(reader->head.method, "HEAD"))) {
                head_set(&reader->head, "Connection", "close");
                reader->keep_alive = false;
        }
        http->asking = PROGRESS_JUDGING;
        return true;
}

static bool read_request(Http1 *http) {
        Proxy *proxy = http->proxy;
        Reader *reader = &http->from_guest;
        if (wire_is_full(&proxy->origin) || (http->asking == PROGRESS_HEAD && wire_is_full(&proxy->guest)))
                return false;
        if (http->asking == PROGRESS_JUDGING &&
            evbuffer_get_length(reader->body) > (http->request.collecting ? http->request.body_max : 0))
                return false;

        Error error;
        int r = feed(reader, &proxy->guest, &error);
        if (r < 0 || (r > 0 && reader->complete && request_check_trailers(&reader->trailers, &error) < 0)) {
                error_prefix(&error, "bad HTTP request");
                return fail(http, r == -E2BIG ? 431 : 400, error.message);
        }
        if (http->asking != PROGRESS_HEAD)
                return r > 0;
        proxy_await(proxy, reader->begun && !reader->has_head ? "a request's head" : NULL);
        return reader->has_head ? accept_request(http) : r > 0;
}

static bool judge_request(Http1 *http) {
        Proxy *proxy = http->proxy;
        Reader *reader = &http->from_guest;
        ExchangeVerdict verdict = request_judge(&http->request, &reader->head, reader->body, reader->complete);
        if (verdict.action == EXCHANGE_NEED_BODY) {
                write_text(proxy->guest.out, "HTTP/1.1 100 Continue\r\n\r\n");
        } else if (verdict.action == EXCHANGE_REFUSE) {
                bool last = !reader->complete || !reader->keep_alive || reader->minor_version == 0;
                write_refusal(http, verdict.status, verdict.words, last);
                if (last)
                        proxy_finish(proxy);
                begin_next(http);
        } else if (verdict.action == EXCHANGE_FORWARD) {
                evbuffer_add_printf(proxy->origin.out, "%s %s HTTP/1.%u\r\nHost: %s\r\n", reader->head.method,
                                    reader->head.path, reader->minor_version, reader->head.authority);
                write_fields(proxy->origin.out, &reader->head);
                http->asking = PROGRESS_BODY;
        }
        return verdict.action != EXCHANGE_WAIT;
}

static bool carry_request(Http1 *http) {
        Proxy *proxy = http->proxy;
        Reader *reader = &http->from_guest;
        bool changed = read_request(http);
        if (!proxy->finished && !proxy_hold(proxy, evbuffer_get_length(reader->body) + wire_backlog(&proxy->origin)))
                return fail(http, 503, "the gate holds too many request bodies at once");
        if (!proxy->finished && http->asking == PROGRESS_JUDGING)
                changed |= judge_request(http);
        if (!proxy->finished && http->asking == PROGRESS_BODY) {
                write_body(proxy->origin.out, reader->body, reader);
                if (reader->complete)
                        http->asking = PROGRESS_DONE;
        }
        return changed;
}

static bool pass_end(Wire *from, Wire *to) {
        if (!wire_is_spent(from) || to->ending)
                return false;
        wire_end(to, !from->unsigned_end);
        return true;
}

static bool tunnel_step(Proxy *proxy) {
        Http1 *http = proxy->http1;
        Wire *guest = &proxy->guest, *origin = &proxy->origin;
        bool changed = false;
        if (wire_available(guest) > 0 && !wire_is_full(origin)) {
                evbuffer_add(origin->out, wire_input(guest), wire_available(guest));
                wire_consume(guest, wire_available(guest));
                changed = true;
        }
        if ((wire_available(origin) > 0 && !wire_is_full(guest)) || (wire_is_spent(origin) && !guest->ending)) {
                evbuffer_add(http->from_origin.body, wire_input(origin), wire_available(origin));
                wire_consume(origin, wire_available(origin));
                exchange_response_body(http->request.exchange, http->from_origin.body, http->scratch, origin->ended);
                buffer_move(http->scratch, guest->out, evbuffer_get_length(http->scratch));
                changed = true;
        }

        proxy->broken = wire_is_spent(origin) && (origin->failed || origin->deaf);
        if (proxy->broken || (guest->ending && origin->end_sent)) {
                proxy_finish(proxy);
                return true;
        }
        changed |= pass_end(guest, origin);
        return pass_end(origin, guest) || changed;
}

static bool pass_response_head(Http1 *http) {
        Proxy *proxy = http->proxy;
        Reader *reader = &http->from_origin;
        unsigned status = reader->head.status;
        if (status == 101 && !(http->wants_websocket && names_websocket(&reader->head)))
                return fail(http, 502, "the origin switched to a protocol that was not asked for");

        ExchangeVerdict verdict = exchange_response(http->request.exchange, &reader->head);
        if (verdict.action == EXCHANGE_REFUSE) {
                write_refusal(http, verdict.status, verdict.words, true);
                proxy_finish(proxy);
                return true;
        }
        if (status != 100 || !http->request.continued)
                write_response_head(proxy->guest.out, &reader->head, reader->minor_version);

        if (status == 101)
                proxy->step = tunnel_step;
        else if (status < 200)
                reader_reset(reader);
        else
                http->answering = PROGRESS_BODY;
        return true;
}

static void pass_response_body(Http1 *http) {
        Reader *reader = &http->from_origin;
        Exchange *exchange = http->request.exchange;
        if (evbuffer_get_length(reader->body) > 0 || reader->complete)
                exchange_response_body(exchange, reader->body, http->scratch, reader->complete);
        if (reader->complete && reader->trailers.n_fields > 0)
                exchange_response(exchange, &reader->trailers);
        write_body(http->proxy->guest.out, http->scratch, reader);
        if (reader->complete)
                http->answering = PROGRESS_DONE;
}

static bool carry_response(Http1 *http) {
        Proxy *proxy = http->proxy;
        Reader *reader = &http->from_origin;
        if (wire_is_full(&proxy->guest))
                return false;

        Error error;
        reader->answers_head = streq(http->from_guest.head.method, "HEAD");
        int r = feed(reader, &proxy->origin, &error);
        if (r < 0) {
                error_prefix(&error, "bad HTTP response");
                return fail(http, 502, error.message);
        }
        if (reader->until_close && wire_is_spent(&proxy->origin) && !proxy->origin.failed)
                reader->complete = true;
        if (http->answering == PROGRESS_HEAD && reader->has_head)
                pass_response_head(http);
        if (http->answering == PROGRESS_BODY)
                pass_response_body(http);
        return r > 0;
}

/* The guest learns of it as it would without us: by a close, which the framing shows to be early or not. */
static bool origin_has_left(Http1 *http) {
        Wire *origin = &http->proxy->origin;
        bool expected = http->asking >= PROGRESS_BODY && http->answering != PROGRESS_DONE;
        if (!expected) /* whatever it says now, such as 408 to an idle client, answers no request */
                return origin->ended || wire_available(origin) > 0;
        if (!wire_is_spent(origin) || (http->from_origin.until_close && !origin->failed))
                return false;
        http->proxy->broken = http->from_origin.until_close;
        return true;
}

static bool settle(Http1 *http) {
        Proxy *proxy = http->proxy;
        bool both_done = http->asking == PROGRESS_DONE && http->answering == PROGRESS_DONE;
        bool abandoned = wire_is_spent(&proxy->guest) && !http->from_guest.complete && http->asking < PROGRESS_BODY;
        if (abandoned || origin_has_left(http)) {
                proxy_finish(proxy);
                return true;
        }
        if (both_done && http->from_guest.keep_alive && http->from_origin.keep_alive) {
                begin_next(http);
                return true;
        }
        if (both_done && wire_backlog(&proxy->origin) == 0) {
                proxy_finish(proxy);
                return true;
        }
        /* A guest that has half-closed may still want its response. That is for the origin to decide. */
        return http->asking >= PROGRESS_BODY && pass_end(&proxy->guest, &proxy->origin);
}

static bool http1_step(Proxy *proxy) {
        Http1 *http = proxy->http1;
        /* An origin that speaks out of turn gets no further request. */
        bool unasked = http->asking < PROGRESS_BODY && wire_available(&proxy->origin) > 0;
        bool changed = !unasked && carry_request(http);
        if (!proxy->finished && http->asking >= PROGRESS_BODY && http->answering != PROGRESS_DONE)
                changed |= carry_response(http);
        if (!proxy->finished && proxy->step == http1_step)
                changed |= settle(http);
        return changed;
}

void http1_start(Proxy *proxy) {
        Http1 *http = proxy->http1 = xnew(Http1);
        http->proxy = http->request.proxy = proxy;
        http->scratch = must(evbuffer_new());
        reader_init(&http->from_guest, HTTP_REQUEST);
        reader_init(&http->from_origin, HTTP_RESPONSE);
        proxy->step = http1_step;
}

void http1_free(Http1 *http) {
        if (!http)
                return;
        request_clear(&http->request);
        reader_destroy(&http->from_guest);
        reader_destroy(&http->from_origin);
        evbuffer_free(http->scratch);
        free(http);
}
