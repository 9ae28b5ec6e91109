/* The side of a console that faces the command. */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/block.h"
#include "guest-agent/console-private.h"
#include "proto/limits.h"

#define WIDE_PIPE_BYTES (512 << 10)
#define UNCLAIMED_BYTES (256 * KIB) /* output before the first client, after which the command waits */
#define PIPE_BYTES_MAX MIB          /* what a command can enlarge its pipe to */

static bool console_can_take_output(const Console *console) {
        Client *client;
        TAILQ_FOREACH(client, &console->clients, link)
                if (client_is_behind(client))
                        return false;
        if (console->awaits_first_client && evbuffer_get_length(console->ring.frames) >= UNCLAIMED_BYTES)
                return false;
        return !console->keeper || !keeper_is_behind(console->keeper);
}

void console_update(Console *console) {
        bool reading = console_can_take_output(console);
        for (size_t i = 0; reading != console->reading && i < N_ELEMENTS(console->outputs); i++) {
                struct event *readable = console->outputs[i].readable;
                if (readable && reading)
                        event_add(readable, NULL);
                else if (readable)
                        event_del(readable);
        }
        console->reading = reading;
}

/* For a pipe that has been full. Command and agent then take fewer turns, each of which is slow in a VM. */
static void pipe_widen(int fd, bool *wide) {
        if (!*wide && fcntl(fd, F_GETPIPE_SZ) < WIDE_PIPE_BYTES)
                fcntl(fd, F_SETPIPE_SZ, WIDE_PIPE_BYTES);
        *wide = true;
}

static void console_add_output(Console *console, Block *block) {
        Client *client;
        TAILQ_FOREACH(client, &console->clients, link)
                block_add_to(block, client_queue(client));
        if (console->keeper)
                keeper_feed(console->keeper, block_payload(block), block_payload_bytes(block));
        ring_add(&console->ring, block);
}

/* Returns the number of bytes. */
static size_t output_read(Output *output) {
        Console *console = output->console;
        Block *blocks[BLOCKS_PER_READ];
        int count = blocks_read(output->fd, output->type, blocks, output->wide ? BLOCKS_PER_READ : 1);
        if (count <= 0) {
                if (count != -EAGAIN && count != -EINTR)
                        event_clear(&output->readable);
                return 0;
        }

        size_t size = 0;
        for (int i = 0; i < count; i++) {
                size += block_payload_bytes(blocks[i]);
                console_add_output(console, blocks[i]);
                block_unref(blocks[i]);
        }
        if (!console->awaits_first_client)
                ring_trim(&console->ring, LIMIT_SESSION_OUTPUT_BYTES);
        return size;
}

static void on_output(evutil_socket_t fd, short what, void *userdata) {
        Output *output = userdata;
        Console *console = output->console;
        if (output_read(output) >= FRAME_BULK_BYTES)
                pipe_widen(output->fd, &output->wide);
        console_update(console);
        if (console_is_drained(console))
                console->spec->drained(console->userdata);
}

static void input_close(Console *console) {
        event_clear(&console->writable);
        fd_close(&console->input_fd);
        evbuffer_drain(console->input, evbuffer_get_length(console->input));
}

static void on_input_writable(evutil_socket_t fd, short what, void *userdata) {
        Console *console = userdata;
        bool failed = evbuffer_get_length(console->input) > 0 && evbuffer_write(console->input, fd) < 0 &&
                      errno != EAGAIN && errno != EINTR;
        bool empty = evbuffer_get_length(console->input) == 0;
        if (failed || (empty && console->input_ended))
                input_close(console);
        else if (empty)
                event_del(console->writable);

        Client *client;
        TAILQ_FOREACH(client, &console->clients, link)
                client_resume(client);
}

void console_input(Console *console, struct evbuffer *source, size_t size) {
        bool wanted = console->writable && !console->input_ended;
        if (wanted && size > 0 && !console->keeper && evbuffer_get_length(console->input) == 0) {
                /* A failure shows again when the rest is written. */
                int written = evbuffer_write_atmost(source, console->input_fd, (ev_ssize_t)size);
                size -= (size_t)MAX(written, 0);
                if (size > 0)
                        pipe_widen(console->input_fd, &console->input_wide);
        }
        if (wanted && size > 0) {
                const char *data = (char *)evbuffer_pullup(source, (ev_ssize_t)size);
                /* Copied, since many small pieces that were moved would each hold on to a large allocation. */
                evbuffer_add(console->input, data, size);
                console->input_mid_line = data[size - 1] != '\n' && data[size - 1] != '\r';
                event_add(console->writable, NULL);
        }
        evbuffer_drain(source, size);
}

void console_end_input(Console *console) {
        if (!console->writable)
                return;

        struct termios modes;
        if (!console->keeper) {
                console->input_ended = true;
        } else if (tcgetattr(console->input_fd, &modes) == 0) {
                /* A terminal has only its end-of-file key, which in the middle of a line just sends that line. */
                if (console->input_mid_line && (modes.c_lflag & ICANON))
                        evbuffer_add(console->input, &modes.c_cc[VEOF], 1);
                evbuffer_add(console->input, &modes.c_cc[VEOF], 1);
                console->input_mid_line = false;
        }
        event_add(console->writable, NULL);
}

void console_resize(Console *console, unsigned rows, unsigned cols) {
        if (!console->keeper || rows == 0 || cols == 0)
                return;
        struct winsize size = { .ws_row = (unsigned short)rows, .ws_col = (unsigned short)cols };
        keeper_resize(console->keeper, rows, cols);
        ioctl(console->outputs[0].fd, TIOCSWINSZ, &size);
}

static void on_painted(struct evbuffer *frames, void *userdata) {
        Console *console = userdata;
        console->paintings_done++;
        Client *client;
        TAILQ_FOREACH(client, &console->clients, link)
                if (client->ticket == console->paintings_done)
                        client_painted(client, frames);
        console_update(console);
}

static void on_keeper_caught_up(void *userdata) {
        console_update(userdata);
}

static void output_init(Output *output, Console *console, FrameType type, int fd) {
        *output = (Output){ console, type, fd };
        if (fd >= 0)
                output->readable = must(event_new(agent_loop, fd, EV_READ | EV_PERSIST, on_output, output));
}

Console *console_new(const SessionParams *params, const SessionFds *fds, const ConsoleSpec *spec, void *userdata) {
        static const KeeperSpec keeper_spec = { on_painted, on_keeper_caught_up };
        Console *console = xnew(Console);
        *console = (Console){ .spec = spec,
                              .userdata = userdata,
                              .ring.frames = must(evbuffer_new()),
                              .awaits_first_client = !params->detached,
                              .input_fd = fds->input,
                              .input = must(evbuffer_new()),
                              .terminal_fd = fds->terminal };
        TAILQ_INIT(&console->clients);
        output_init(&console->outputs[0], console, FRAME_OUTPUT, fds->output);
        output_init(&console->outputs[1], console, FRAME_ERROR_OUTPUT, fds->error_output);
        if (fds->input >= 0)
                console->writable =
                        must(event_new(agent_loop, fds->input, EV_WRITE | EV_PERSIST, on_input_writable, console));
        if (params->tty)
                console->keeper = keeper_new((unsigned)params->rows, (unsigned)params->cols, &keeper_spec, console);
        console_update(console);
        return console;
}

void console_command_exited(Console *console) {
        fd_close(&console->terminal_fd);
}

bool console_is_drained(const Console *console) {
        return !console->outputs[0].readable && !console->outputs[1].readable;
}

bool console_owes_screen(const Console *console) {
        return console->paintings_done < console->paintings_asked;
}

static void on_discard(evutil_socket_t fd, short what, void *userdata) {
        char data[FRAME_BULK_BYTES];
        ssize_t n = read(fd, data, sizeof(data));
        if (n == 0 || (n < 0 && errno != EAGAIN) ||
            event_base_once(agent_loop, fd, EV_READ, on_discard, NULL, NULL) < 0)
                close(fd);
}

static void output_finish(Output *output, bool terminal) {
        /* All that the command wrote is in the kernel's buffer by now, so this ignores back-pressure but is bounded. */
        for (size_t total = 0, n = 1; output->readable && n > 0 && total < PIPE_BYTES_MAX; total += n)
                n = output_read(output);

        /* A server that was left in the background must not die of SIGPIPE at its next log line. */
        bool in_use = output->readable && !terminal;
        event_clear(&output->readable);
        if (in_use)
                on_discard(fd_move(&output->fd), EV_READ, NULL);
        fd_close(&output->fd);
}

struct evbuffer *console_finish(Console *console, int status) {
        bool terminal = console->keeper;
        keeper_free(ptr_move(&console->keeper));
        fd_close(&console->terminal_fd);
        input_close(console);
        for (size_t i = 0; i < N_ELEMENTS(console->outputs); i++)
                output_finish(&console->outputs[i], terminal);

        scoped_free char *ending = xasprintf("{\"status\":%d}", status);
        Client *client, *next;
        TAILQ_FOREACH_SAFE(client, &console->clients, link, next) {
                frame_add(client_queue(client), FRAME_EXIT, ending, strlen(ending));
                client_free(client);
        }
        struct evbuffer *frames = console->ring.frames;
        frame_add(frames, FRAME_EXIT, ending, strlen(ending));
        evbuffer_free(console->input);
        free(console);
        return frames;
}
