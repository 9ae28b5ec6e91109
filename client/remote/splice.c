#include "client/remote/splice.h"

#include <event2/buffer.h>
#include <unistd.h>

#include "proto/channel/channel.h"
#include "proto/io.h"
#include "proto/rpc.h"

#define BACKLOG_BYTES (128 * KIB)

typedef struct Splice {
        struct bufferevent *stream;
        int fd;
        struct event *readable, *writable;
        bool stream_ended;
        bool reader_lost; /* what it said before it went, such as a session's status, still passes */
        void (*ended)(bool by_stream, void *userdata);
        void *userdata;
} Splice;

static void finish(Splice *splice) {
        event_free(splice->readable);
        event_free(splice->writable);
        channel_stream_close(splice->stream);
        fd_close(&splice->fd);
        if (splice->ended)
                splice->ended(splice->stream_ended, splice->userdata);
        free(splice);
}

static void advance(Splice *splice) {
        struct evbuffer *input = bufferevent_get_input(splice->stream);
        while (evbuffer_get_length(input) > 0 && !splice->reader_lost && evbuffer_write(input, splice->fd) <= 0) {
                if (errno == EAGAIN)
                        break;
                splice->reader_lost = errno != EINTR;
        }
        if (splice->reader_lost)
                evbuffer_drain(input, evbuffer_get_length(input));

        if (evbuffer_get_length(input) > 0) {
                event_add(splice->writable, NULL);
        } else if (splice->stream_ended) {
                finish(splice);
                return;
        }
        if (splice->stream_ended || evbuffer_get_length(bufferevent_get_output(splice->stream)) < BACKLOG_BYTES)
                event_add(splice->readable, NULL);
        else
                event_del(splice->readable);
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        Splice *splice = userdata;
        static char bytes[64 * KIB];
        ssize_t n = read(fd, bytes, sizeof(bytes));
        if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR)) {
                finish(splice);
                return;
        }
        if (n > 0 && !splice->stream_ended)
                bufferevent_write(splice->stream, bytes, (size_t)n);
        advance(splice);
}

static void on_writable(evutil_socket_t fd, short what, void *userdata) {
        advance(userdata);
}

static void on_stream(struct bufferevent *stream, void *userdata) {
        advance(userdata);
}

static void on_stream_ended(struct bufferevent *stream, short what, void *userdata) {
        Splice *splice = userdata;
        splice->stream_ended = true;
        advance(splice);
}

void splice_start(struct bufferevent *stream, int fd, void (*ended)(bool by_stream, void *userdata), void *userdata) {
        struct event_base *base = bufferevent_get_base(stream);
        Splice *splice = xnew(Splice);
        *splice = (Splice){
                .stream = stream,
                .fd = fd,
                .readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, splice)),
                .writable = must(event_new(base, fd, EV_WRITE, on_writable, splice)),
                .ended = ended,
                .userdata = userdata,
        };
        fd_set_nonblocking(fd, true);
        bufferevent_setcb(stream, on_stream, on_stream, on_stream_ended, splice);
        bufferevent_setwatermark(stream, EV_WRITE, BACKLOG_BYTES / 2, 0);
        bufferevent_enable(stream, EV_READ | EV_WRITE);
        event_add(splice->readable, NULL);
}

char *refusal_line(const Error *why) {
        json_auto_t *message = json_pack("{ss sn so}", "jsonrpc", "2.0", "id", "error", rpc_error_to_json(why));
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        return xasprintf("%s\n", text);
}
