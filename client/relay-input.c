/* From the user to the guest: input, Ctrl-], sizes and signals. */
#include <signal.h>
#include <unistd.h>

#include "client/menu.h"
#include "client/relay.h"
#include "client/terminal.h"
#include "proto/frame.h"

#define UNSENT_PIPE_BYTES (128 * KIB)
/* A lone ESC is probably the Escape key, and must not lag. More than that is surely part of a sequence. */
#define ESCAPE_WAIT_MS 20
#define SEQUENCE_WAIT_MS 500
#define STALLED_MS 10000
#define INTERRUPTS_TO_LEAVE 3
#define INTERRUPTS_WITHIN_MS 2000

static bool is_full(const Relay *relay) {
        return evbuffer_get_length(relay->unsent) >= (relay->has_screen ? LIMIT_TYPEAHEAD_BYTES : UNSENT_PIPE_BYTES);
}

bool relay_wants_input(const Relay *relay) {
        if (relay->input_ended || relay->ended || terminal_is_anothers())
                return false;
        /* A guest that never reads must not keep the user from Ctrl-], so in the end keys are read and dropped. */
        return !is_full(relay) || (relay->has_screen && now_monotonic_ms() - relay->last_sent_at > STALLED_MS);
}

static void send_typed(Relay *relay) {
        for (size_t size; (size = MIN(evbuffer_get_length(relay->typed), LIMIT_FRAME_BYTES)) > 0;) {
                if (!is_full(relay))
                        frame_add(relay->unsent, FRAME_INPUT, evbuffer_pullup(relay->typed, (ev_ssize_t)size), size);
                evbuffer_drain(relay->typed, size);
        }
}

static void send_size(Relay *relay) {
        TerminalSize size = terminal_size();
        uint8_t payload[] = { (uint8_t)(size.rows >> 8), (uint8_t)size.rows, (uint8_t)(size.cols >> 8),
                              (uint8_t)size.cols };
        frame_add(relay->unsent, FRAME_RESIZE, payload, sizeof(payload));
}

/* After the terminal's modes were reset behind the guest's back. */
static void ask_for_screen(Relay *relay) {
        relay->filters[0].modes = relay->filters[1].modes = 0;
        notice_clear(&relay->notice);
        send_size(relay);
        frame_add(relay->unsent, FRAME_REDRAW, NULL, 0);
}

static void open_menu(Relay *relay, const char *pending, size_t n_pending) {
        relay_send(relay);
        writer_drain(relay->writer);
        relay_check_writer(relay);
        if (menu_run(&relay->watch, pending, n_pending) == MENU_DETACH)
                relay->left = relay->goes_on = true;
        ask_for_screen(relay);
}

void relay_flush_keys(Relay *relay) {
        relay->flush_keys_at = 0;
        key_scanner_flush(&relay->keys, relay->typed);
        send_typed(relay);
}

static void take_keys(Relay *relay, const char *bytes, size_t size) {
        size_t used;
        bool wants_menu = key_scanner_feed(&relay->keys, bytes, size, &used, relay->typed);
        size_t held = relay->keys.n_held;
        relay->flush_keys_at = held ? now_monotonic_ms() + (held == 1 ? ESCAPE_WAIT_MS : SEQUENCE_WAIT_MS) : 0;
        send_typed(relay);
        if (wants_menu)
                open_menu(relay, bytes + used, size - used);
}

void relay_read_input(Relay *relay) {
        char bytes[FRAME_BULK_BYTES];
        ssize_t n = read(STDIN_FILENO, bytes, sizeof(bytes));
        if (n < 0 && (errno == EINTR || errno == EAGAIN))
                return;

        if (n > 0 && relay->has_screen) {
                take_keys(relay, bytes, (size_t)n);
        } else if (n > 0) {
                frame_add(relay->unsent, FRAME_INPUT, bytes, (size_t)n);
        } else if (relay->has_screen) { /* The terminal has gone, which a session outlives. */
                relay->left = relay->goes_on = true;
                relay->status = 128 + SIGHUP;
        } else {
                relay->input_ended = true;
                frame_add(relay->unsent, FRAME_INPUT_END, NULL, 0);
        }
}

static bool user_insists(Relay *relay) {
        uint64_t now = now_monotonic_ms();
        if (now - relay->first_interrupt_at > INTERRUPTS_WITHIN_MS) {
                relay->first_interrupt_at = now;
                relay->interrupts = 0;
        }
        return ++relay->interrupts >= INTERRUPTS_TO_LEAVE;
}

/* HUP, INT, QUIT and TERM have the same numbers on every host as in the guest. */
static void pass_signal(Relay *relay, int number) {
        relay->interrupted = true;
        if (relay->ended || (number == SIGINT && user_insists(relay))) {
                relay->left = true;
                relay->goes_on = !relay->ended;
                relay->status = 128 + number;
                return;
        }
        /* Through sbxd, since on the stream it could be stuck behind input that the command does not read. */
        watch_signal(&relay->watch, number);
}

void relay_read_signal(Relay *relay) {
        char number;
        if (read(relay->signals, &number, 1) != 1)
                return;
        if (number != SIGWINCH && number != SIGCONT)
                pass_signal(relay, number);
        else if (number == SIGCONT && relay->has_screen)
                ask_for_screen(relay);
        else if (relay->has_tty && !relay_only_reads(relay) && isatty(terminal_fd()))
                send_size(relay);
}

void relay_send(Relay *relay) {
        if (relay->watch.undelivered)
                frame_add(relay->unsent, FRAME_SIGNAL, &(uint8_t){ (uint8_t)relay->watch.undelivered }, 1);
        relay->watch.undelivered = 0;

        if (!relay->stream_refuses && !relay->ended && evbuffer_get_length(relay->unsent) > 0) {
                if (evbuffer_write(relay->unsent, relay->stream->fd) > 0)
                        relay->last_sent_at = now_monotonic_ms();
                else
                        relay->stream_refuses = errno != EAGAIN && errno != EINTR;
        }
        /* Why it closed is still to be read, behind the last output. */
        if (relay->stream_refuses || relay->ended) {
                evbuffer_drain(relay->unsent, evbuffer_get_length(relay->unsent));
                relay->input_ended = true;
        }
}
