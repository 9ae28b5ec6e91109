/* The side of a console that faces one attached client. */
#include <signal.h>

#include "guest-agent/console-private.h"
#include "proto/channel/channel.h"
#include "proto/limits.h"

#define BACKLOG_BYTES (128 * KIB)
/* Input that the command has not read. Up to here, a signal or a resize that follows it still gets through. */
#define UNREAD_INPUT_BYTES MIB

static struct evbuffer *client_output(const Client *client) {
        return bufferevent_get_output(client->stream);
}

bool client_is_behind(const Client *client) {
        return evbuffer_get_length(client_output(client)) + evbuffer_get_length(client->held) > BACKLOG_BYTES;
}

struct evbuffer *client_queue(Client *client) {
        return client->ticket ? client->held : client_output(client);
}

/* Waits while the client does not read, so that asking again and again piles nothing up. */
static void client_ask_for_screen(Client *client) {
        Console *console = client->console;
        if (!client->wants_screen || !console->keeper || client->ticket || client_is_behind(client))
                return;
        client->wants_screen = false;
        client->ticket = ++console->paintings_asked;
        keeper_ask(console->keeper);
}

void client_painted(Client *client, struct evbuffer *frames) {
        client->ticket = 0;
        evbuffer_add_buffer(client_output(client), frames);
        evbuffer_add_buffer(client_output(client), client->held);
        client_ask_for_screen(client);
}

void client_free(Client *client) {
        TAILQ_REMOVE(&client->console->clients, client, link);
        if (client->stream)
                evbuffer_add_buffer(client_output(client), client->held);
        channel_stream_close(client->stream);
        evbuffer_free(client->held);
        free(client);
}

static void client_handle_control(Client *client, uint8_t type, const uint8_t *payload, size_t size) {
        Console *console = client->console;
        if (type == FRAME_INPUT_END) {
                console_end_input(console);
        } else if (type == FRAME_RESIZE && size == 4) {
                console_resize(console, (unsigned)payload[0] << 8 | payload[1], (unsigned)payload[2] << 8 | payload[3]);
        } else if (type == FRAME_SIGNAL && size == 1 && payload[0] > 0 && payload[0] < NSIG) {
                console->spec->signalled(payload[0], console->userdata);
        } else if (type == FRAME_REDRAW) {
                client->wants_screen = true;
                client_ask_for_screen(client);
        }
}

static void client_read(Client *client, size_t unread_max) {
        struct evbuffer *input = bufferevent_get_input(client->stream);
        uint8_t type;
        while (evbuffer_copyout(input, &type, 1) == 1) {
                bool is_input = client->controls && type == FRAME_INPUT;
                size_t size;
                if ((is_input && evbuffer_get_length(client->console->input) >= unread_max) ||
                    frame_next(input, &type, &size) <= 0)
                        return;

                if (is_input) {
                        console_input(client->console, input, size);
                        continue;
                }
                if (client->controls)
                        client_handle_control(client, type, evbuffer_pullup(input, (ev_ssize_t)size), size);
                evbuffer_drain(input, size);
        }
}

void client_resume(Client *client) {
        client_read(client, UNREAD_INPUT_BYTES);
}

static void on_readable(struct bufferevent *stream, void *userdata) {
        client_resume(userdata);
}

static void on_written(struct bufferevent *stream, void *userdata) {
        Client *client = userdata;
        client_ask_for_screen(client);
        console_update(client->console);
}

static bool console_is_controlled(const Console *console) {
        Client *client;
        TAILQ_FOREACH(client, &console->clients, link)
                if (client->controls)
                        return true;
        return false;
}

static void on_gone(struct bufferevent *stream, short what, void *userdata) {
        Client *client = userdata;
        Console *console = client->console;
        bool controlled = client->controls;
        client_read(client, UNREAD_INPUT_BYTES + LIMIT_FRAME_BYTES + CHANNEL_WINDOW_BYTES);
        channel_stream_reset(ptr_move(&client->stream));
        client_free(client);

        /* As in any pipeline, the input ends with its writer. A terminal waits for its user to come back. */
        if (controlled && !console->keeper && !console_is_controlled(console))
                console_end_input(console);
        console_update(console);
}

void console_attach(Console *console, struct bufferevent *stream, const AttachParams *params) {
        bool controls = streq(params->mode, "attach");
        bool repaints = controls && console->keeper && !console->awaits_first_client;
        if (!repaints)
                buffer_copy(console->ring.frames, bufferevent_get_output(stream));
        if (streq(params->mode, "output")) {
                frame_add(bufferevent_get_output(stream), FRAME_EXIT, "{}", 2);
                channel_stream_close(stream);
                return;
        }

        Client *client = xnew(Client);
        *client = (Client){ .console = console,
                            .stream = stream,
                            .controls = controls,
                            .wants_screen = repaints,
                            .held = must(evbuffer_new()) };
        TAILQ_INSERT_TAIL(&console->clients, client, link);
        bufferevent_setcb(stream, on_readable, on_written, on_gone, client);
        bufferevent_setwatermark(stream, EV_WRITE, BACKLOG_BYTES / 2, 0);
        bufferevent_enable(stream, EV_READ | EV_WRITE);

        if (controls) {
                console->awaits_first_client = false;
                console_resize(console, (unsigned)params->rows, (unsigned)params->cols);
        }
        client_ask_for_screen(client);
        client_resume(client);
        console_update(console);
}
