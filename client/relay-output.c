/* From the guest to the user: output, and how the session ended. Every frame is hostile. */
#include <signal.h>
#include <unistd.h>

#include "client/print.h"
#include "client/relay.h"
#include "client/terminal.h"
#include "proto/frame.h"

#define BACKLOG_PIPE_BYTES (256 * KIB)
#define BACKLOG_SCREEN_BYTES (16 * KIB) /* the menu waits for it */

bool relay_wants_frames(const Relay *relay) {
        return !relay->ended &&
               writer_backlog(relay->writer) < (relay->has_screen ? BACKLOG_SCREEN_BYTES : BACKLOG_PIPE_BYTES);
}

static void end_with(Relay *relay, int status) {
        relay->ended = true;
        relay->status = status;
}

static void link_failed(Relay *relay, const char *why) {
        end_with(relay, error_set(&relay->error, ENOTCONN, "`sbxctl show` tells whether the sandbox still runs.",
                                  "the link to the sandbox failed: %s", why));
}

static unsigned guest_modes(const Relay *relay) {
        return (isatty(STDOUT_FILENO) ? relay->filters[0].modes : 0) |
               (isatty(STDERR_FILENO) ? relay->filters[1].modes : 0);
}

static void take_output(Relay *relay, bool is_error, size_t size) {
        struct evbuffer *in = relay->stream->input;
        if (relay->filtered[is_error]) {
                filter_feed(&relay->filters[is_error], evbuffer_pullup(in, (ev_ssize_t)size), size, relay->shown);
                evbuffer_drain(in, size);
                /* Until this is written, the terminal may be in the old modes or the new. */
                terminal_set_modes(terminal_modes() | guest_modes(relay));
        } else {
                evbuffer_remove_buffer(in, relay->shown, size);
        }
        writer_add(relay->writer, is_error ? STDERR_FILENO : STDOUT_FILENO, relay->shown);
        relay->drew = true;
}

static void take_exit(Relay *relay, const json_t *payload) {
        const json_t *status = json_object_get(payload, "status");
        if (relay_only_reads(relay))
                end_with(relay, 0);
        else if (json_is_integer(status) && json_integer_value(status) >= 0 && json_integer_value(status) <= UINT8_MAX)
                end_with(relay, (int)json_integer_value(status));
        else
                link_failed(relay, "the session ended without a status");
}

static void take_last_frame(Relay *relay, uint8_t type, size_t size) {
        json_auto_t *payload = NULL;
        if (size == 0 ||
            rpc_parse((const char *)evbuffer_pullup(relay->stream->input, (ev_ssize_t)size), size, &payload, NULL) < 0)
                link_failed(relay, "its last frame is garbled");
        else if (type == FRAME_EXIT)
                take_exit(relay, payload);
        else
                end_with(relay, error_set(&relay->error, ENOTCONN, text_of(payload, "hint"), "the sandbox reports: %s",
                                          text_of(payload, "message")));
}

void relay_take_frames(Relay *relay) {
        uint8_t type;
        size_t size;
        for (int r; !relay->ended && (r = frame_next(relay->stream->input, &type, &size)) != 0;)
                if (r < 0)
                        link_failed(relay, "a frame is too long");
                else if (type == FRAME_OUTPUT || type == FRAME_ERROR_OUTPUT)
                        take_output(relay, type == FRAME_ERROR_OUTPUT && !relay->has_tty, size);
                else if (type == FRAME_EXIT || type == FRAME_ERROR)
                        take_last_frame(relay, type, size);
                else
                        evbuffer_drain(relay->stream->input, size);
}

void relay_read_frames(Relay *relay) {
        if (link_receive(relay->stream, NULL) == 0)
                relay_take_frames(relay);
        else if ((relay->cut_off = link_was_dropped(relay->stream, &relay->error)))
                end_with(relay, -ECONNRESET);
        else
                link_failed(relay, "it closed before the session ended");
}

/* A local command would end with SIGPIPE. This one could ignore that and write on for ever, so it is ended. */
static void output_failed(Relay *relay, int failure) {
        if (relay->mode == ATTACH_OWN && !relay->has_screen && !relay->ended) {
                scoped(link_free) Link *link = link_new(relay->stream->socket);
                link_close(relay->stream);
                link_call(link, "session.kill",
                          json_pack("{ss ss}", "sandbox", relay->watch.sandbox, "session", relay->watch.session), NULL,
                          NULL);
        }
        relay->goes_on = relay->has_screen && !relay->ended;
        relay->left = true;
        end_with(relay,
                 failure == -EPIPE ? 128 + SIGPIPE : error_system(&relay->error, failure, "cannot write the output"));
}

void relay_check_writer(Relay *relay) {
        bool idle = writer_backlog(relay->writer) == 0;
        int r = writer_collect(relay->writer);
        if (r < 0 && !relay->left)
                output_failed(relay, r);
        if (idle && (relay->filtered[0] || relay->filtered[1]))
                terminal_set_modes(guest_modes(relay));
}
