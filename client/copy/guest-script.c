/* A script is an ordinary session, attached on a connection of its own. */
#include "client/copy/guest-script.h"

#include <poll.h>
#include <signal.h>
#include <string.h>

#include "client/lookup.h"
#include "client/print.h"
#include "proto/frame.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define WORDS_BYTES 600
#define UNSENT_BYTES (4 * (size_t)LIMIT_FRAME_BYTES)
#define ABANDONED_SECONDS (24 * 3600)

struct GuestScript {
        Link *link, *stream;
        char *sandbox, *session;
        struct evbuffer *unsent, *output;
        char untrusted_complaint[WORDS_BYTES + 1];
        uint64_t deadline; /* or 0 */
        bool input_ended, ended;
};

static volatile sig_atomic_t caught_signal;

static void on_signal(int number) {
        caught_signal = number;
}

void guest_scripts_catch_signals(void) {
        static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
        struct sigaction action = { .sa_handler = on_signal, .sa_flags = (int)(SA_RESETHAND | SA_RESTART) }, before;
        for (size_t i = 0; i < N_ELEMENTS(numbers); i++)
                if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL && !caught_signal)
                        sigaction(numbers[i], &action, NULL);
}

void guest_scripts_raise_signal(void) {
        if (caught_signal)
                raise(caught_signal);
}

/* The script is in a variable so that the list of sessions stays readable. */
static json_t *command_of(const char *const *arguments) {
        json_t *command = json_pack("[ssss]", "/bin/bash", "-c", "eval \"$SBX_SCRIPT\"", "sbxctl");
        for (; *arguments; arguments++)
                json_array_append_new(command, json_string(*arguments));
        return command;
}

static void session_kill(Link *link, const char *sandbox, const char *session) {
        link_call(link, "session.kill", json_pack("{ss ss}", "sandbox", sandbox, "session", session), NULL,
                  &(Error){ 0 });
}

void guest_script_end_earlier(Link *link, const json_t *sandbox, const char *const *arguments) {
        json_auto_t *command = command_of(arguments);
        size_t i;
        json_t *session;
        json_array_foreach(json_object_get(sandbox, "sessions"), i, session)
                if (is_running(session) && json_equal(json_object_get(session, "command"), command))
                        session_kill(link, text_of(sandbox, "name"), text_of(session, "id"));
}

void guest_script_free(GuestScript *script) {
        link_free(script->stream);
        if (!script->ended)
                session_kill(script->link, script->sandbox, script->session);
        evbuffer_free(script->unsent);
        evbuffer_free(script->output);
        free(script->sandbox);
        free(script->session);
        free(script);
}

int guest_script_start(Link *link, const char *sandbox, const char *text, const char *const *arguments,
                       unsigned seconds, GuestScript **out, Error *error) {
        json_auto_t *session = NULL;
        int r = link_call_slow(link, "session.start",
                               json_pack("{ss so s{ss} ss si}", "sandbox", sandbox, "command", command_of(arguments),
                                         "env", "SBX_SCRIPT", text, "cwd", "/", "timeout",
                                         seconds ? (int)seconds : ABANDONED_SECONDS),
                               &session, error);
        if (r < 0)
                return r;

        scoped(guest_script_free) GuestScript *script = xnew(GuestScript);
        *script = (GuestScript){ .link = link,
                                 .stream = link_new(link->socket),
                                 .sandbox = xstrdup(sandbox),
                                 .session = xstrdup(text_of(session, "id")),
                                 .unsent = must(evbuffer_new()),
                                 .output = must(evbuffer_new()),
                                 .deadline = seconds ? now_monotonic_ms() + UINT64_C(1000) * seconds : 0 };
        if (link->deadline)
                script->stream->deadline = script->deadline = link->deadline;
        r = link_call(script->stream, "session.attach",
                      json_pack("{ss ss}", "sandbox", sandbox, "session", script->session), NULL, error);
        if (r == 0)
                *out = ptr_move(&script);
        return r;
}

static int take_end(GuestScript *script, uint8_t type, const char *payload, size_t size, Error *error) {
        json_auto_t *end = json_loadb(payload, size, 0, NULL);
        script->ended = true;
        if (type == FRAME_ERROR)
                return error_set(error, EIO, NULL, "%s", text_of(end, "message"));
        if (json_is_integer(json_object_get(end, "status")) && json_get_uint(end, "status") == 0)
                return 0;

        const char *complaint = script->untrusted_complaint;
        return error_set(error, EIO, NULL, "the guest ended with status %u%s%.*s",
                         (unsigned)json_get_uint(end, "status"), *complaint ? ", and said: " : "",
                         (int)strlen(complaint) - ends_with(complaint, "\n"), complaint);
}

/* Returns 1 if there was a whole frame. */
static int take_frame(GuestScript *script, Error *error) {
        struct evbuffer *input = script->stream->input;
        uint8_t type;
        size_t size;
        int r = frame_next(input, &type, &size);
        if (r <= 0)
                return r < 0 ? error_set(error, r, NULL, "the guest sent too long a frame") : 0;

        const char *payload = size ? must(evbuffer_pullup(input, (ssize_t)size)) : "";
        char *complaint = script->untrusted_complaint;
        if (type == FRAME_OUTPUT)
                evbuffer_add(script->output, payload, size);
        else if (type == FRAME_ERROR_OUTPUT)
                strncat(complaint, payload, MIN(size, WORDS_BYTES - strlen(complaint)));
        else if (type == FRAME_EXIT || type == FRAME_ERROR)
                r = take_end(script, type, payload, size, error);
        evbuffer_drain(input, size);
        return r < 0 ? r : 1;
}

static int take_turn(GuestScript *script, Error *error) {
        int r = caught_signal ? error_set(error, ECANCELED, NULL, "it was interrupted") : take_frame(script, error);
        if (r != 0)
                return MIN(r, 0);

        size_t size = MIN(evbuffer_get_length(script->unsent), LIMIT_FRAME_BYTES);
        struct pollfd ready = { script->stream->fd, size ? POLLIN | POLLOUT : POLLIN };
        uint64_t now = now_monotonic_ms();
        uint64_t deadline = script->deadline ? script->deadline : now + UINT64_C(1000) * LIMIT_COPY_SILENCE_SECONDS;
        if (now >= deadline || poll(&ready, 1, (int)(deadline - now)) == 0)
                return error_set(error, ETIMEDOUT, NULL, "the guest did not answer in time");

        if (ready.revents & POLLOUT) {
                ssize_t n = send_nowait(ready.fd, evbuffer_pullup(script->unsent, (ssize_t)size), size);
                evbuffer_drain(script->unsent, (size_t)MAX(n, 0));
        }
        if ((ready.revents & ~POLLOUT) && link_receive(script->stream, error) < 0)
                return link_was_dropped(script->stream, error)
                               ? -ECONNRESET
                               : error_set(error, ECONNRESET, "Try again.", "the link to the sandbox broke");
        return 0;
}

/* For a script whose output nobody is reading. */
static int take_quiet_turn(GuestScript *script, Error *error) {
        int r = take_turn(script, error);
        if (r == 0 && evbuffer_get_length(script->output) > WORDS_BYTES)
                return error_set(error, EMSGSIZE, NULL, "the guest printed what it was not asked for");
        return r;
}

int guest_script_write(GuestScript *script, const void *data, size_t size, Error *error) {
        for (size_t done = 0; done < size; done += LIMIT_FRAME_BYTES) {
                frame_add(script->unsent, FRAME_INPUT, (const char *)data + done, MIN(size - done, LIMIT_FRAME_BYTES));
                while (evbuffer_get_length(script->unsent) > UNSENT_BYTES) {
                        int r = script->ended ? error_set(error, EPIPE, NULL, "the guest stopped reading")
                                              : take_quiet_turn(script, error);
                        if (r < 0)
                                return r;
                }
        }
        return 0;
}

static void end_input(GuestScript *script) {
        if (!script->input_ended)
                frame_add(script->unsent, FRAME_INPUT_END, NULL, 0);
        script->input_ended = true;
}

int guest_script_read(GuestScript *script, struct evbuffer *output, Error *error) {
        end_input(script);
        while (evbuffer_get_length(script->output) == 0) {
                if (script->ended)
                        return 0;
                int r = take_turn(script, error);
                if (r < 0)
                        return r;
        }
        evbuffer_add_buffer(output, script->output);
        return 1;
}

int guest_script_finish(GuestScript *script, char **words, Error *error) {
        end_input(script);
        while (!script->ended) {
                int r = take_quiet_turn(script, error);
                if (r < 0)
                        return r;
        }
        if (words) {
                *words = xcalloc(WORDS_BYTES + 1, 1);
                evbuffer_remove(script->output, *words, WORDS_BYTES);
        }
        return 0;
}
