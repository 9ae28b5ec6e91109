/* Relays frames between a client's socket and a session's stream. Only whole frames pass, so that an error can always
 * follow them, and each side is read only while the other keeps up. */
#include <poll.h>
#include <unistd.h>

#include "daemon/gate/gate.h"
#include "proto/frame.h"
#include "proto/io.h"
#include "proto/limits.h"

#define BACKLOG_BYTES (256 * KIB)
#define READ_BYTES (128 * KIB)
#define HANG_UP_CHECK_MS 500

struct Attachment {
        Gate *gate;
        bool read_only;
        void (*left)(void *userdata); /* NULL for one that counts in gate->n_attachments */
        void *userdata;
        struct bufferevent *stream; /* NULL once the last frame is queued for the client */
        bool stream_ended;

        /* Not a bufferevent, which would read 4 KiB at a time. */
        int fd;
        struct event *readable, *writable;
        struct event *check; /* looks for a hang-up while the client is not being read */
        struct evbuffer *input, *output;
        bool input_ended, hung_up;
};

void attachment_cut(Attachment *attachment) {
        if (!attachment)
                return;
        channel_stream_reset(attachment->stream);
        event_free(attachment->readable);
        event_free(attachment->writable);
        event_free(attachment->check);
        evbuffer_free(attachment->input);
        evbuffer_free(attachment->output);
        close(attachment->fd);
        free(attachment);
}

static void attachment_free(Attachment *attachment) {
        Attachment gone = *attachment;
        attachment_cut(attachment);
        if (gone.left)
                gone.left(gone.userdata);
        else
                gone.gate->n_attachments--;
}

static void end_with_error(Attachment *attachment, int code, const char *hint, const char *message) {
        Error error;
        error_format(&error, code, hint, "%s", message);
        frame_add_error(attachment->output, &error);
        channel_stream_reset(ptr_move(&attachment->stream));
}

/* Drops the payload if `to` is NULL. */
static void pass_frame(struct evbuffer *from, struct evbuffer *to, uint8_t type, size_t size) {
        if (to)
                frame_add_from(to, type, from, size);
        else
                evbuffer_drain(from, size);
}

static size_t bytes_for_guest(const Attachment *attachment) {
        return attachment->stream ? evbuffer_get_length(bufferevent_get_output(attachment->stream)) : 0;
}

static void relay_to_guest(Attachment *attachment) {
        uint8_t type;
        size_t size;
        int r = 0;
        while (attachment->stream && (r = frame_next(attachment->input, &type, &size)) > 0) {
                bool wanted = !attachment->read_only && !attachment->stream_ended && type < FRAME_OUTPUT;
                pass_frame(attachment->input, wanted ? bufferevent_get_output(attachment->stream) : NULL, type, size);
        }
        if (r < 0)
                end_with_error(attachment, EMSGSIZE, NULL, "the client sent a frame that is too long");
        /* A client that is still writing must get as far as reading the last frame. */
        if (!attachment->stream)
                evbuffer_drain(attachment->input, evbuffer_get_length(attachment->input));
}

/* Returns whether it stopped only because the client has a backlog. */
static bool relay_to_client(Attachment *attachment) {
        while (attachment->stream) {
                if (evbuffer_get_length(attachment->output) >= BACKLOG_BYTES)
                        return true;

                struct evbuffer *from = bufferevent_get_input(attachment->stream);
                uint8_t type;
                size_t size;
                int r = frame_next(from, &type, &size);
                if (r < 0)
                        end_with_error(attachment, EPROTO, NULL, "the guest sent a frame that is too long");
                else if (r == 0 && attachment->stream_ended)
                        end_with_error(attachment, ENOTCONN, "If the sandbox still runs, attach again.",
                                       "the link to the sandbox broke");
                if (r <= 0)
                        break;

                pass_frame(from, type >= FRAME_OUTPUT ? attachment->output : NULL, type, size);
                if (type == FRAME_EXIT || type == FRAME_ERROR)
                        channel_stream_reset(ptr_move(&attachment->stream));
        }
        return false;
}

static void write_to_client(Attachment *attachment) {
        while (!attachment->hung_up) {
                bool more = relay_to_client(attachment);
                if (evbuffer_get_length(attachment->output) == 0)
                        return;
                if (evbuffer_write(attachment->output, attachment->fd) < 0 && errno != EAGAIN && errno != EINTR) {
                        attachment->hung_up = true;
                } else if (evbuffer_get_length(attachment->output) > 0) {
                        event_add(attachment->writable, NULL);
                        return;
                } else if (!more) {
                        return;
                }
        }
}

static bool is_finished(const Attachment *attachment) {
        if (!attachment->stream)
                return attachment->hung_up || evbuffer_get_length(attachment->output) == 0;
        return attachment->hung_up && attachment->input_ended && bytes_for_guest(attachment) == 0;
}

static void attachment_run(Attachment *attachment) {
        relay_to_guest(attachment);
        write_to_client(attachment);
        if (is_finished(attachment)) {
                channel_stream_close(ptr_move(&attachment->stream));
                attachment_free(attachment);
                return;
        }

        bool reading =
                !attachment->input_ended && (attachment->stream_ended || bytes_for_guest(attachment) < BACKLOG_BYTES);
        if (reading)
                event_add(attachment->readable, NULL);
        else
                event_del(attachment->readable);

        struct timeval wait = timeval_from_ms(HANG_UP_CHECK_MS);
        if ((!reading || attachment->hung_up) && !evtimer_pending(attachment->check, NULL))
                evtimer_add(attachment->check, &wait);
}

/* A client that only closed its writing half still gets the output. */
static void look_for_hang_up(Attachment *attachment) {
        attachment->hung_up |= poll(&(struct pollfd){ .fd = attachment->fd }, 1, 0) > 0;
}

static void on_check(evutil_socket_t fd, short what, void *userdata) {
        Attachment *attachment = userdata;
        if (attachment->hung_up) { /* and the session does not take the rest of its input */
                attachment_free(attachment);
                return;
        }
        look_for_hang_up(attachment);
        attachment_run(attachment);
}

static void on_client_readable(evutil_socket_t fd, short what, void *userdata) {
        Attachment *attachment = userdata;
        static char buffer[READ_BYTES];
        ssize_t n = read(fd, buffer, sizeof(buffer));
        if (n > 0) {
                evbuffer_add(attachment->input, buffer, (size_t)n);
        } else if (n == 0 || (errno != EAGAIN && errno != EINTR)) {
                attachment->input_ended = true;
                look_for_hang_up(attachment);
        }
        attachment_run(attachment);
}

static void on_client_writable(evutil_socket_t fd, short what, void *userdata) {
        attachment_run(userdata);
}

static void on_stream_data(struct bufferevent *stream, void *userdata) {
        attachment_run(userdata);
}

static void on_stream_event(struct bufferevent *stream, short what, void *userdata) {
        Attachment *attachment = userdata;
        attachment->stream_ended = true;
        attachment_run(attachment);
}

static int open_stream(Gate *gate, const json_t *header, bool counted, struct bufferevent **stream, Error *error) {
        if (counted && gate->n_attachments >= LIMIT_ATTACHMENTS)
                return error_set(error, EDQUOT, "Detach one of them first.", "%d clients are attached to this sandbox",
                                 LIMIT_ATTACHMENTS);
        int r = guest_check_connected(gate, error);
        return r < 0 ? r : channel_open(gate->channel, header, stream, error);
}

static void refuse_client(int fd, const Error *error) {
        struct evbuffer *frame = must(evbuffer_new());
        frame_add_error(frame, error);
        evbuffer_write(frame, fd); /* it fits: the socket holds only sbxd's reply */
        evbuffer_free(frame);
        close(fd);
}

Attachment *attachment_start_apart(Gate *gate, int fd, const json_t *header, void (*left)(void *), void *userdata) {
        fd_set_nonblocking(fd, true);
        struct bufferevent *stream = NULL;
        Error error;
        if (open_stream(gate, header, !left, &stream, &error) < 0) {
                refuse_client(fd, &error);
                return NULL;
        }

        Attachment *attachment = xnew(Attachment);
        *attachment = (Attachment){
                .gate = gate,
                .left = left,
                .userdata = userdata,
                .stream = stream,
                .fd = fd,
                .readable = must(event_new(gate->base, fd, EV_READ | EV_PERSIST, on_client_readable, attachment)),
                .writable = must(event_new(gate->base, fd, EV_WRITE, on_client_writable, attachment)),
                .check = must(evtimer_new(gate->base, on_check, attachment)),
                .input = must(evbuffer_new()),
                .output = must(evbuffer_new()),
        };
        bufferevent_setcb(stream, on_stream_data, on_stream_data, on_stream_event, attachment);
        bufferevent_setwatermark(stream, EV_WRITE, BACKLOG_BYTES / 2, 0);
        bufferevent_enable(stream, EV_READ | EV_WRITE);
        event_add(attachment->readable, NULL);
        return attachment;
}

void attachment_start(Gate *gate, int fd, const json_t *header, bool read_only) {
        Attachment *attachment = attachment_start_apart(gate, fd, header, NULL, NULL);
        if (!attachment)
                return;
        attachment->read_only = read_only;
        gate->n_attachments++;
}
