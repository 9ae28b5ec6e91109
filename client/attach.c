/* Opens a session's stream, and runs the loop that serves it. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "client/describe.h"
#include "client/relay.h"
#include "client/remote/remote.h"
#include "client/terminal.h"
#include "proto/frame.h"
#include "proto/io.h"
#include "proto/portable.h"

#define RECHECK_INPUT_MS 500
#define ABANDON_OUTPUT_MS 2000
#define LATE_REPLY_MS 50

const Option attach_options[] = {
        { "clipboard", 0, NULL, "Let the guest write to your terminal's clipboard. It can never read it." },
        { 0 },
};

static int open_stream(Relay *relay, const char *sandbox, const char *id, Error *error) {
        json_t *params = json_pack("{ss ss}", "sandbox", sandbox, "session", id);
        TerminalSize size = terminal_size();
        if (relay_only_reads(relay))
                json_object_set_new(params, "follow", json_boolean(relay->mode == ATTACH_FOLLOW));
        else if (isatty(terminal_fd()))
                json_object_update_new(params, json_pack("{si si}", "rows", size.rows, "cols", size.cols));

        json_auto_t *session = NULL;
        int r = link_call_slow(relay->stream, relay_only_reads(relay) ? "session.output" : "session.attach", params,
                               &session, error);
        if (r < 0)
                return r;
        say_if_emulated(session);
        relay->has_tty = json_get_bool(session, "tty");
        relay->has_screen = relay->has_tty && !relay_only_reads(relay) && isatty(STDIN_FILENO);
        relay->input_ended = relay_only_reads(relay);
        relay->last_sent_at = now_monotonic_ms();
        fd_set_nonblocking(relay->stream->fd, true);
        return 0;
}

static void choose_filters(Relay *relay, bool allow_clipboard) {
        /* What a guest wrote for a terminal is likely to reach one, even through a pipe. */
        relay->filtered[0] = isatty(STDOUT_FILENO) || relay->has_tty;
        relay->filtered[1] = isatty(STDERR_FILENO);
        relay->filters[0].allow_clipboard = relay->filters[1].allow_clipboard = allow_clipboard;
        relay->filters[0].allow_queries = relay->has_screen;
}

/* Those that are not passed on end sbxctl, and the session goes on. */
static const int *signals_to_pass(const Relay *relay) {
        static const int all[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP, 0 }, typed[] = { SIGINT, SIGQUIT, 0 },
                         none[] = { 0 };
        return relay->has_screen || relay_only_reads(relay) ? none : relay->mode == ATTACH_OWN ? all : typed;
}

static int next_timeout(const Relay *relay, bool reading_input) {
        uint64_t now = now_monotonic_ms();
        const uint64_t deadlines[] = {
                relay->flush_keys_at,
                relay->notice.due,
                relay->watch.reconnect_at,
                relay->give_up_at,
                /* Nothing tells a running job that it was brought to the front. */
                reading_input || relay->input_ended ? 0 : now + RECHECK_INPUT_MS,
        };
        uint64_t first = UINT64_MAX;
        for (size_t i = 0; i < N_ELEMENTS(deadlines); i++)
                first = deadlines[i] ? MIN(first, deadlines[i]) : first;
        return first == UINT64_MAX ? -1 : first > now ? (int)(first - now) : 0;
}

/* An interrupted command that has ended does not wait for a reader who has stopped reading. */
static void abandon_stuck_output(Relay *relay, bool progressed) {
        bool over = relay->ended || relay->watch.ended_status >= 0;
        uint64_t now = now_monotonic_ms();
        if (!relay->interrupted || !over || writer_backlog(relay->writer) == 0) {
                relay->give_up_at = 0;
        } else if (progressed || !relay->give_up_at) {
                relay->give_up_at = now + ABANDON_OUTPUT_MS;
        } else if (now >= relay->give_up_at) {
                relay->left = true;
                relay->status = relay->ended ? relay->status : relay->watch.ended_status;
        }
}

static void tell_of_requests(Relay *relay) {
        if (!relay->has_screen)
                notice_say_new(&relay->watch);
        else if (notice_update(&relay->notice, &relay->watch, &relay->filters[0], relay->drew, relay->writer))
                frame_add(relay->unsent, FRAME_REDRAW, NULL, 0);
        relay->drew = false;
}

static void take_turn(Relay *relay) {
        enum {
                SIGNALS,
                WRITER,
                CONTROL,
                INPUT,
                FRAMES,
                ROOM
        };
        struct pollfd fds[] = {
                [SIGNALS] = { relay->signals, POLLIN },
                [WRITER] = { writer_fd(relay->writer), POLLIN },
                [CONTROL] = { relay_only_reads(relay) ? -1 : relay->watch.link->fd, POLLIN },
                [INPUT] = { relay_wants_input(relay) ? STDIN_FILENO : -1, POLLIN },
                [FRAMES] = { relay_wants_frames(relay) ? relay->stream->fd : -1, POLLIN },
                [ROOM] = { evbuffer_get_length(relay->unsent) > 0 ? relay->stream->fd : -1, POLLOUT },
        };
        if (poll_any(fds, N_ELEMENTS(fds), next_timeout(relay, fds[INPUT].fd >= 0)) < 0)
                return;

        if (fds[SIGNALS].revents)
                relay_read_signal(relay);
        if (fds[WRITER].revents)
                relay_check_writer(relay);
        if (!relay_only_reads(relay))
                watch_update(&relay->watch, fds[CONTROL].revents);
        if (fds[INPUT].revents && !relay->left)
                relay_read_input(relay);
        else if (relay->flush_keys_at && now_monotonic_ms() >= relay->flush_keys_at)
                relay_flush_keys(relay);
        if (relay->left)
                return;

        if (fds[FRAMES].revents)
                relay_read_frames(relay);
        if (!relay_only_reads(relay))
                tell_of_requests(relay);
        relay_send(relay);
        abandon_stuck_output(relay, fds[WRITER].revents);
}

/* The reply to a guest's last query must not be typed into the user's shell. */
static void discard_late_replies(void) {
        if (terminal_modes() & MODE_QUERIED) {
                poll(NULL, 0, LATE_REPLY_MS);
                tcflush(STDIN_FILENO, TCIFLUSH);
        }
}

static int relay_run(Relay *relay, Error *error) {
        int r = relay->signals = terminal_guard(signals_to_pass(relay), error);
        if (r >= 0)
                r = writer_new(&relay->writer, error);
        if (r >= 0 && relay->has_screen)
                r = terminal_make_raw(error);
        if (r < 0)
                return r;

        /* The window may have changed while the sandbox started. */
        raise(SIGWINCH);
        relay_take_frames(relay);
        while (!relay->left && !(relay->ended && writer_backlog(relay->writer) == 0))
                take_turn(relay);
        if (!relay->left)
                relay_check_writer(relay);
        discard_late_replies();
        return relay->status < 0 ? error_copy(error, &relay->error) : relay->status;
}

static Relay *relay_new(const char *socket, AttachMode mode) {
        Relay *relay = xnew(Relay);
        relay->mode = mode;
        relay->stream = link_new(socket);
        relay->unsent = must(evbuffer_new());
        relay->typed = must(evbuffer_new());
        relay->shown = must(evbuffer_new());
        return relay;
}

/* The descriptor for signals stays open, as their handlers stay in place. */
static void relay_free(Relay *relay) {
        writer_free(relay->writer);
        notice_clear(&relay->notice);
        watch_clear(&relay->watch);
        link_free(relay->stream);
        evbuffer_free(relay->unsent);
        evbuffer_free(relay->typed);
        evbuffer_free(relay->shown);
        free(relay);
}
DEFINE_SCOPED(Relay, relay_free);

int attach(const Invocation *invocation, const char *sandbox, const char *session, AttachMode mode, bool *goes_on,
           Error *error) {
        scoped(relay_free) Relay *relay = relay_new(invocation->socket, mode);
        int r = open_stream(relay, sandbox, session, error);
        if (r < 0)
                return r;
        choose_filters(relay, option_given(invocation, "clipboard"));
        if (!relay_only_reads(relay))
                watch_start(&relay->watch, invocation->link, sandbox, session);

        r = relay_run(relay, error);
        terminal_restore();
        if (relay->has_screen && (r < 0 || relay->goes_on))
                terminal_write("\n");
        if (relay->goes_on)
                say_how_to_return(sandbox, session);
        if (relay->cut_off)
                snprintf(error->hint, sizeof(error->hint),
                         "The session goes on; `sbxctl --host %s %s %s %s` returns to it.", remote_host(),
                         relay_only_reads(relay) ? "output" : "attach", sandbox, session);
        *goes_on = relay->goes_on || relay->cut_off;
        return r;
}
