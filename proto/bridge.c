#include "proto/bridge.h"

#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/schema.h"

#define BACKLOG_BYTES (128 * KIB)
#define READ_BYTES (LIMIT_FRAME_BYTES - 256) /* with its headers, a frame then fits one allocation of 64 KiB */

struct Bridge {
        const BridgeSpec *spec;
        void *userdata;
        struct bufferevent *frames;
        int to;
        struct event *readable, *writable;
        size_t unwritten; /* of the payload at the front of the input */
        bool sent_all, received_all, frames_ended;
        bool reader_lost; /* what it said before it went, such as why, still passes */
};

void bridge_free(Bridge *bridge) {
        if (!bridge)
                return;
        event_free(bridge->readable);
        event_free(bridge->writable);
        free(bridge);
}

static void finish(Bridge *bridge, const Error *why) {
        event_del(bridge->readable);
        event_del(bridge->writable);
        bufferevent_setcb(bridge->frames, NULL, NULL, NULL, NULL);
        bridge->spec->done(why, bridge->userdata);
}

static int refuse_broken(Error *error) {
        return error_set(error, ENOTCONN, NULL, "the link to the sandbox broke");
}

/* Returns 1 for the last frame, if that is no error. */
static int take_control(Bridge *bridge, uint8_t type, const char *untrusted, size_t size, Error *error) {
        if (type == (bridge->spec->serves ? FRAME_INPUT_END : FRAME_OUTPUT_END)) {
                bridge->received_all = true;
                shutdown(bridge->to, SHUT_WR);
        } else if (type == FRAME_ERROR_OUTPUT && bridge->spec->complained) {
                bridge->spec->complained(untrusted, size, bridge->userdata);
        } else if (type == FRAME_ERROR) {
                json_auto_t *why = json_loadb(untrusted, size, 0, NULL);
                const char *message = json_get_string(why, "message");
                return error_set(error, EIO, NULL, "%s", message ? message : "the connection failed");
        }
        return type == FRAME_EXIT;
}

/* Returns 1 while the socket has no room. */
static int write_payload(Bridge *bridge, struct evbuffer *input, Error *error) {
        while (bridge->unwritten > 0 && !bridge->reader_lost) {
                int n = evbuffer_write_atmost(input, bridge->to, (ev_ssize_t)bridge->unwritten);
                if (n > 0)
                        bridge->unwritten -= (size_t)n;
                else if (errno == EAGAIN || errno == EINTR)
                        return 1;
                else if (bridge->spec->serves)
                        bridge->reader_lost = true;
                else
                        return error_system(error, errno, "cannot pass the data on");
        }
        evbuffer_drain(input, bridge->unwritten);
        bridge->unwritten = 0;
        return 0;
}

/* Returns 1 at the proper end. */
static int take_frames(Bridge *bridge, Error *error) {
        struct evbuffer *input = bufferevent_get_input(bridge->frames);
        for (;;) {
                int r = write_payload(bridge, input, error);
                if (r != 0)
                        return r < 0 ? r : event_add(bridge->writable, NULL);
                if (bridge->spec->serves && bridge->sent_all && bridge->reader_lost)
                        return error_set(error, ECONNRESET, NULL, "the server closed the connection");
                if (bridge->spec->serves && bridge->sent_all && bridge->received_all)
                        return 1;

                uint8_t type;
                size_t size;
                r = frame_next(input, &type, &size);
                if (r < 0)
                        return error_set(error, EPROTO, NULL, "a frame is too long");
                if (r == 0)
                        return bridge->frames_ended ? refuse_broken(error) : 0;
                if (type == (bridge->spec->serves ? FRAME_INPUT : FRAME_OUTPUT)) {
                        bridge->unwritten = size;
                        continue;
                }

                r = take_control(bridge, type, size ? must(evbuffer_pullup(input, (ev_ssize_t)size)) : "", size, error);
                evbuffer_drain(input, size);
                if (r != 0)
                        return r;
        }
}

static void advance(Bridge *bridge) {
        Error error;
        int r = take_frames(bridge, &error);
        if (r != 0)
                finish(bridge, r < 0 ? &error : NULL);
        else if (bridge->sent_all || evbuffer_get_length(bufferevent_get_output(bridge->frames)) >= BACKLOG_BYTES)
                event_del(bridge->readable);
        else
                event_add(bridge->readable, NULL);
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        Bridge *bridge = userdata;
        struct evbuffer *output = bufferevent_get_output(bridge->frames);
        static char bytes[READ_BYTES];
        ssize_t n = read(fd, bytes, sizeof(bytes));
        if (n > 0) {
                frame_add(output, bridge->spec->serves ? FRAME_OUTPUT : FRAME_INPUT, bytes, (size_t)n);
        } else if (n == 0) {
                frame_add(output, bridge->spec->serves ? FRAME_OUTPUT_END : FRAME_INPUT_END, NULL, 0);
                bridge->sent_all = true;
        } else if (errno != EAGAIN && errno != EINTR) {
                Error error;
                error_format_errno(&error, errno, "the connection broke");
                finish(bridge, &error);
                return;
        }
        advance(bridge);
}

static void on_writable(evutil_socket_t fd, short what, void *userdata) {
        advance(userdata);
}

static void on_frames(struct bufferevent *frames, void *userdata) {
        advance(userdata);
}

static void on_frames_ended(struct bufferevent *frames, short what, void *userdata) {
        Bridge *bridge = userdata;
        Error error;
        if (bridge->spec->serves) { /* a client waits for the last frame, so this one has given up */
                refuse_broken(&error);
                finish(bridge, &error);
                return;
        }
        /* A socket that takes no more may still have frames to be read. */
        bridge->frames_ended |= bufferevent_getfd(frames) < 0 || !(what & BEV_EVENT_WRITING);
        bridge->sent_all = true;
        advance(bridge);
}

Bridge *bridge_new(struct bufferevent *frames, int from, int to, const BridgeSpec *spec, void *userdata) {
        struct event_base *base = bufferevent_get_base(frames);
        Bridge *bridge = xnew(Bridge);
        *bridge = (Bridge){
                .spec = spec,
                .userdata = userdata,
                .frames = frames,
                .to = to,
                .readable = must(event_new(base, from, EV_READ | EV_PERSIST, on_readable, bridge)),
                .writable = must(event_new(base, to, EV_WRITE, on_writable, bridge)),
        };
        bufferevent_setcb(frames, on_frames, on_frames, on_frames_ended, bridge);
        bufferevent_setwatermark(frames, EV_WRITE, BACKLOG_BYTES / 2, 0);
        bufferevent_enable(frames, EV_READ | EV_WRITE);
        event_active(bridge->writable, EV_WRITE, 0); /* frames may be there already */
        return bridge;
}

static void reset_on_close(int fd, bool reset) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = reset }, sizeof(struct linger));
}

void bridge_socket_prepare(int fd) {
        reset_on_close(fd, true);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_OOBINLINE, &(int){ 1 }, sizeof(int));
}

void bridge_socket_close(int *fd, bool whole) {
        if (*fd >= 0)
                reset_on_close(*fd, !whole);
        fd_close(fd);
}
