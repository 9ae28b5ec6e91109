/* A running session's terminal or pipes, and the clients attached to them. The slowest client sets the pace of the
 * output, and the command that of the input. */
#pragma once

#include <event2/bufferevent.h>

#include "guest-agent/spawn.h"

typedef struct Console Console;

typedef struct AttachParams {
        const char *kind, *session, *mode;
        uint64_t rows, cols;
} AttachParams;

typedef struct ConsoleSpec {
        void (*signalled)(int number, void *userdata);
        /* The output has ended. Do not finish the console from here. */
        void (*drained)(void *userdata);
} ConsoleSpec;

/* Takes over the descriptors. */
Console *console_new(const SessionParams *params, const SessionFds *fds, const ConsoleSpec *spec, void *userdata);
/* Takes over the stream. */
void console_attach(Console *console, struct bufferevent *stream, const AttachParams *params);

void console_command_exited(Console *console);
/* Whether everything that could write has closed its end. */
bool console_is_drained(const Console *console);
bool console_owes_screen(const Console *console);
/* Sends the rest of the output and the status to every client, and frees the console. Returns the frames to keep. */
struct evbuffer *console_finish(Console *console, int status);
