/* What console.c, which faces the command, and client.c, which faces one attached client, share. */
#pragma once

#include "guest-agent/console.h"
#include "guest-agent/keeper.h"
#include "guest-agent/ring.h"

typedef struct Client {
        TAILQ_ENTRY(Client) link;
        Console *console;
        struct bufferevent *stream;
        bool controls;         /* it may send input; otherwise it only follows the output */
        bool wants_screen;     /* and has not asked the keeper yet */
        uint64_t ticket;       /* the painting that it waits for, or 0 */
        struct evbuffer *held; /* the output that comes after that painting */
} Client;

typedef struct Output {
        Console *console;
        FrameType type;
        int fd;
        struct event *readable; /* NULL once it has ended */
        bool wide;
} Output;

struct Console {
        const ConsoleSpec *spec;
        void *userdata;
        TAILQ_HEAD(, Client) clients;

        Output outputs[2];
        Ring ring;
        bool awaits_first_client; /* so the ring must lose nothing */
        bool reading;

        int input_fd;
        struct event *writable;
        struct evbuffer *input;
        bool input_ended, input_mid_line, input_wide;

        /* Only with a terminal. */
        int terminal_fd;
        Keeper *keeper;
        uint64_t paintings_asked, paintings_done;
};

/* Starts or stops reading the command's output, as the clients' backlogs allow. */
void console_update(Console *console);
/* Moves `size` bytes out of `source`. */
void console_input(Console *console, struct evbuffer *source, size_t size);
void console_end_input(Console *console);
void console_resize(Console *console, unsigned rows, unsigned cols);

/* Where its next frame goes. */
struct evbuffer *client_queue(Client *client);
void client_painted(Client *client, struct evbuffer *frames);
bool client_is_behind(const Client *client);
/* Handles the frames that waited for room in the command's input. */
void client_resume(Client *client);
/* What was sent to the client is still delivered. */
void client_free(Client *client);
