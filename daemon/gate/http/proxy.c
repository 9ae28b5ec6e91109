/* The life of a proxied connection: the pump, deadlines, the share of memory, and an orderly end. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "daemon/gate/http/proxy-private.h"
#include "proto/limits.h"
#include "proto/text.h"

#define ROUNDS_PER_TURN 16
#define LINGER_SECONDS 3
/* A connection that holds no more than this is not the one to blame for a shortage. */
#define FAIR_SHARE_BYTES (256 * KIB)

static size_t held_by_all;

bool proxy_hold(Proxy *proxy, size_t bytes) {
        bool grows = bytes > proxy->held;
        held_by_all = held_by_all - proxy->held + bytes;
        proxy->held = bytes;
        return !grows || bytes <= FAIR_SHARE_BYTES || held_by_all <= LIMIT_HTTP_HELD_BYTES;
}

/* A timer, not event_active(), so that the loop looks at the other sockets first. */
void proxy_schedule(Proxy *proxy) {
        evtimer_add(proxy->again, &(struct timeval){ 0 });
}

void proxy_await(Proxy *proxy, const char *what) {
        if (proxy->finished)
                return;
        if (what && !proxy->awaited)
                evtimer_add(proxy->deadline, &(struct timeval){ .tv_sec = LIMIT_HTTP_HEAD_SECONDS });
        else if (!what && proxy->awaited)
                evtimer_del(proxy->deadline);
        proxy->awaited = what;
}

void proxy_finish(Proxy *proxy) {
        proxy_await(proxy, NULL);
        proxy->finished = true;
}

void proxy_fail(Proxy *proxy, const char *format, ...) {
        if (!proxy->fault) {
                char words[400];
                va_list arguments;
                va_start(arguments, format);
                vsnprintf(words, sizeof(words), format, arguments);
                va_end(arguments);
                text_make_utf8(words);
                proxy->fault = xstrdup(words);
        }
        proxy_finish(proxy);
}

static void release_all_but_guest(Proxy *proxy, bool reset) {
        http1_free(ptr_move(&proxy->http1));
        http2_free(ptr_move(&proxy->http2));
        wire_close(&proxy->origin, reset);
        proxy_hold(proxy, 0);
}

/* Closing a socket with unread input resets it, and the guest might then lose our answer. So read on for a while. */
static bool linger(Proxy *proxy) {
        Wire *guest = &proxy->guest;
        if (proxy->origin.fd >= 0) {
                wire_end(&proxy->origin, !proxy->fault);
                wire_flush(&proxy->origin);
                if (!proxy->broken)
                        wire_end(guest, !proxy->origin.unsigned_end);
                release_all_but_guest(proxy, false);
        }

        bool changed = wire_flush(guest);
        bool written = wire_backlog(guest) == 0;
        if (guest->deaf || (written && (proxy->broken || guest->ended)))
                proxy->over = true;
        else if ((written || proxy->fault) && !evtimer_pending(proxy->deadline, NULL))
                evtimer_add(proxy->deadline, &(struct timeval){ .tv_sec = LINGER_SECONDS });

        wire_consume(guest, wire_available(guest));
        return wire_fill(guest) || changed;
}

static bool go_round(Proxy *proxy) {
        bool changed = false;
        if (proxy->step != opening_step) {
                changed |= wire_fill(&proxy->guest);
                changed |= wire_fill(&proxy->origin);
        }
        changed |= proxy->step(proxy);
        changed |= wire_flush(&proxy->origin);
        changed |= wire_flush(&proxy->guest);

        if (proxy->guest.tls_fault)
                proxy_fail(proxy, "bad TLS from the guest: %s", proxy->guest.tls_fault);
        else if (proxy->origin.tls_fault && (proxy->finished || wire_is_spent(&proxy->origin)))
                proxy_fail(proxy, "bad TLS from the origin: %s", proxy->origin.tls_fault);
        else if (proxy->guest.deaf || proxy->guest.failed)
                proxy_finish(proxy);
        return changed || proxy->finished;
}

static void pump(void *userdata) {
        Proxy *proxy = userdata;
        bool changed = true;
        for (int round = 0; changed && !proxy->over && round < ROUNDS_PER_TURN; round++)
                changed = proxy->finished ? linger(proxy) : go_round(proxy);
        if (proxy->over)
                proxy->done(proxy->userdata, proxy->fault);
        else if (changed)
                proxy_schedule(proxy);
}

static void on_again(evutil_socket_t fd, short what, void *userdata) {
        pump(userdata);
}

static void on_room(void *userdata) {
        proxy_schedule(userdata);
}

static void on_deadline(evutil_socket_t fd, short what, void *userdata) {
        Proxy *proxy = userdata;
        if (!proxy->finished && meter_is_waiting(proxy->site.meter)) {
                evtimer_add(proxy->deadline, &(struct timeval){ .tv_sec = LIMIT_HTTP_HEAD_SECONDS });
                return;
        }
        if (!proxy->finished)
                proxy_fail(proxy, "%s stalled for %d s", proxy->awaited, LIMIT_HTTP_HEAD_SECONDS);
        proxy->over = true;
        pump(proxy);
}

/* Without TLS there is no ALPN: HTTP/2 announces itself with a method that HTTP/1 does not have. */
static bool choose_plain_version(Proxy *proxy) {
        static const char preface[] = "PRI ";
        size_t size = MIN(wire_available(&proxy->guest), strlen(preface));
        if (memcmp(wire_input(&proxy->guest), preface, size) != 0 || (size < strlen(preface) && proxy->guest.ended))
                http1_start(proxy);
        else if (size == strlen(preface))
                http2_start(proxy);
        else
                return false;
        return true;
}

/* Buffers come and go with every piece of a body. By default their pages would go back to the kernel each time. */
static void keep_freed_memory(void) {
        static bool done;
        if (done)
                return;
        done = true;
        mallopt(M_MMAP_THRESHOLD, MIB);
        mallopt(M_TRIM_THRESHOLD, 4 * MIB);
}

Proxy *proxy_start(const ProxyOptions *options) {
        keep_freed_memory();
        Proxy *proxy = xnew(Proxy);
        *proxy = (Proxy){
                .site = { .gate = options->gate,
                          .host = xstrdup(options->host),
                          .port = options->port,
                          .tls = options->tls != NULL,
                          .meter = options->meter },
                .tls = options->tls,
                .step = options->tls ? opening_step : choose_plain_version,
                .again = must(evtimer_new(options->base, on_again, proxy)),
                .deadline = must(evtimer_new(options->base, on_deadline, proxy)),
                .done = options->done,
                .userdata = options->userdata,
        };
        wire_open(&proxy->guest, options->base, options->guest_fd, pump, proxy);
        wire_open(&proxy->origin, options->base, options->origin_fd, pump, proxy);
        proxy->origin.meter = options->meter;
        meter_on_room(options->meter, on_room, proxy);
        if (options->sniffed_size > 0)
                evbuffer_add(proxy->guest.sniffed, options->sniffed, options->sniffed_size);
        proxy_await(proxy, "the first request");
        proxy_schedule(proxy);
        return proxy;
}

void proxy_free(Proxy *proxy) {
        if (!proxy)
                return;
        release_all_but_guest(proxy, true);
        wire_close(&proxy->guest, !proxy->guest.end_sent);
        event_free(proxy->again);
        event_free(proxy->deadline);
        free((char *)proxy->site.host);
        free(proxy->fault);
        free(proxy);
}
