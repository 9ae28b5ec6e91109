#include "client/notify/notifier.h"

#include "client/notify/wording.h"
#include "client/print.h"
#include "client/watch.h"
#include "proto/limits.h"

typedef enum PromptState {
        PROMPT_DUE,
        PROMPT_SHOWN,
        PROMPT_ANSWERING,
        PROMPT_DISMISSED, /* its request still waits */
} PromptState;

typedef struct Prompt {
        json_t *request;
        PromptState state;
        char *note; /* why it is shown again, or NULL */

        Popup popup;
        json_t *buttons; /* the only presses that count */
        uint64_t shown_at;
        json_int_t call; /* of its answer */
        TAILQ_ENTRY(Prompt) link;
} Prompt;

typedef struct Notifier {
        Desktop *desktop;
        Watch watch;
        Link *answers; /* never waited for: an approval takes as long as the guest takes to mount */
        TAILQ_HEAD(, Prompt) prompts;
        uint64_t retry_at; /* after the desktop has failed, or 0 */
        bool desktop_failed, sbxd_away;
} Notifier;

static void prompt_take_down(Notifier *notifier, Prompt *prompt, PromptState state) {
        if (prompt->state == PROMPT_SHOWN)
                desktop_close(notifier->desktop, &prompt->popup);
        prompt->state = state;
}

static void prompt_free(Notifier *notifier, Prompt *prompt) {
        prompt_take_down(notifier, prompt, PROMPT_DISMISSED);
        TAILQ_REMOVE(&notifier->prompts, prompt, link);
        json_decref(prompt->request);
        json_decref(prompt->buttons);
        free(prompt->note);
        free(prompt);
}

static void prompt_ask_again(Notifier *notifier, Prompt *prompt, const char *note) {
        prompt_take_down(notifier, prompt, PROMPT_DUE);
        free(prompt->note);
        prompt->note = xstrdup(note);
}

static int prompt_show(Notifier *notifier, Prompt *prompt, Error *error) {
        Abilities abilities;
        int r = desktop_abilities(notifier->desktop, &abilities, error);
        if (r < 0)
                return r;
        json_auto_t *wording = wording_of_request(prompt->request, prompt->note, abilities);
        r = desktop_show(notifier->desktop, wording, &prompt->popup, error);
        if (r < 0)
                return r;

        json_decref(prompt->buttons);
        prompt->buttons = json_incref(json_object_get(wording, "buttons"));
        prompt->state = PROMPT_SHOWN;
        prompt->shown_at = now_monotonic_ms() + abilities.delay_ms;
        return 0;
}

static Prompt *find_shown(Notifier *notifier, const Popup *popup) {
        Prompt *prompt;
        TAILQ_FOREACH(prompt, &notifier->prompts, link)
                if (prompt->state == PROMPT_SHOWN && popup_equal(&prompt->popup, popup))
                        break;
        return prompt;
}

/* `prompt` is NULL if its request has gone meanwhile. Whoever pressed Deny too late must not think that it held. */
static void answer_failed(Notifier *notifier, Prompt *prompt, const Error *error) {
        scoped_free char *note = xasprintf("Your answer did not take effect: %s.", error->message);
        Abilities abilities;
        Popup popup;
        say("%s", note);
        /* With EBUSY another approval is under way, which may yet fail. */
        bool too_late = !prompt || error->code == ENOENT || error->code == EBUSY;
        if (prompt && error->code != ENOENT)
                prompt_ask_again(notifier, prompt, note);
        if (too_late && desktop_abilities(notifier->desktop, &abilities, NULL) == 0) {
                json_auto_t *wording = wording_of_news("A sandbox's request", note, abilities);
                desktop_show(notifier->desktop, wording, &popup, NULL);
        }
}

static void on_pressed(void *userdata, const Popup *popup, const char *key) {
        Notifier *notifier = userdata;
        Prompt *prompt = find_shown(notifier, popup);
        if (!prompt || !json_object_get(prompt->buttons, key))
                return;

        /* The guest can withdraw a request and make another, whose button then lies under the pointer. */
        bool allow = !streq(key, BUTTON_DENY);
        if (allow && now_monotonic_ms() < prompt->shown_at + LIMIT_NOTIFY_QUIET_MS) {
                prompt_ask_again(notifier, prompt, "This had only just appeared. Read it, and press again.");
                return;
        }

        json_t *params = json_pack("{ss ss sb}", "id", text_of(prompt->request, "id"), "decision",
                                   allow ? "allow" : "deny", "read_only", streq(key, BUTTON_READ_ONLY));
        Error error;
        prompt_take_down(notifier, prompt, PROMPT_ANSWERING);
        if (link_send(notifier->answers, "request.answer", params, &error) < 0)
                answer_failed(notifier, prompt, &error);
        prompt->call = notifier->answers->last_id;
}

static void on_closed(void *userdata, const Popup *popup) {
        Prompt *prompt = find_shown(userdata, popup);
        if (prompt)
                prompt->state = PROMPT_DISMISSED;
}

static void on_server_changed(void *userdata, const char *former) {
        Notifier *notifier = userdata;
        Prompt *prompt;
        TAILQ_FOREACH(prompt, &notifier->prompts, link)
                if (prompt->state == PROMPT_SHOWN && streq(prompt->popup.server, former))
                        prompt_take_down(notifier, prompt, PROMPT_DUE);
        /* Not while one that the bus starts for us keeps failing, which would spin. */
        if (!*former)
                notifier->retry_at = 0;
}

static void take_reply(Notifier *notifier, const json_t *reply) {
        const json_t *failure = json_object_get(reply, "error");
        Prompt *prompt;
        Error error;
        if (!failure)
                return;
        TAILQ_FOREACH(prompt, &notifier->prompts, link)
                if (prompt->state == PROMPT_ANSWERING && prompt->call == (json_int_t)json_get_uint(reply, "id"))
                        break;
        rpc_error_from_json(failure, &error);
        answer_failed(notifier, prompt, &error);
}

static void take_replies(Notifier *notifier) {
        int r = link_receive(notifier->answers, NULL);
        for (json_t *reply; r >= 0 && (r = link_next(notifier->answers, &reply, NULL)) > 0; json_decref(reply))
                take_reply(notifier, reply);
        if (r >= 0)
                return;

        Prompt *prompt;
        link_close(notifier->answers);
        TAILQ_FOREACH(prompt, &notifier->prompts, link)
                if (prompt->state == PROMPT_ANSWERING)
                        prompt_ask_again(notifier, prompt, "sbxd did not confirm your answer.");
}

static void follow_requests(Notifier *notifier) {
        Prompt *prompt, *next;
        TAILQ_FOREACH_SAFE(prompt, &notifier->prompts, link, next)
                if (!watch_find(&notifier->watch, text_of(prompt->request, "id")))
                        prompt_free(notifier, prompt);
        for (const json_t *request; (request = watch_next_new(&notifier->watch));) {
                prompt = xnew(Prompt);
                prompt->request = json_deep_copy(request);
                TAILQ_INSERT_TAIL(&notifier->prompts, prompt, link);
        }

        bool away = notifier->watch.reconnect_at;
        if (away != notifier->sbxd_away)
                say(away ? "Waiting for sbxd at %s." : "Connected to sbxd at %s.", notifier->answers->socket);
        notifier->sbxd_away = away;
}

static bool has_room(const Notifier *notifier, const char *sandbox) {
        const Prompt *prompt;
        size_t count = 0;
        TAILQ_FOREACH(prompt, &notifier->prompts, link)
                count += prompt->state == PROMPT_SHOWN && streq(text_of(prompt->request, "sandbox"), sandbox);
        return count < LIMIT_NOTIFY_PROMPTS && desktop_has_room(notifier->desktop);
}

static void show_due(Notifier *notifier) {
        Prompt *prompt;
        Error error;
        if (now_monotonic_ms() < notifier->retry_at)
                return;
        notifier->retry_at = 0;

        TAILQ_FOREACH(prompt, &notifier->prompts, link) {
                if (prompt->state != PROMPT_DUE || !has_room(notifier, text_of(prompt->request, "sandbox")))
                        continue;
                bool failed = prompt_show(notifier, prompt, &error) < 0;
                if (failed && !notifier->desktop_failed)
                        say_error(&error);
                notifier->desktop_failed = failed;
                if (failed) {
                        notifier->retry_at = now_monotonic_ms() + LIMIT_NOTIFY_CALL_SECONDS * UINT64_C(1000);
                        return;
                }
        }
}

static int patience_ms(const Notifier *notifier) {
        uint64_t reconnect = notifier->watch.reconnect_at, retry = notifier->retry_at, now = now_monotonic_ms();
        uint64_t due = reconnect && retry ? MIN(reconnect, retry) : MAX(reconnect, retry);
        return due ? (int)(MAX(due, now) - now) : -1;
}

static int serve(Notifier *notifier, int stop, Error *error) {
        for (;;) {
                follow_requests(notifier);
                show_due(notifier);
                int busy = desktop_process(notifier->desktop, error);
                if (busy < 0)
                        return busy;

                struct pollfd fds[] = { { stop, POLLIN },
                                        { notifier->watch.link->fd, POLLIN },
                                        { notifier->answers->fd, POLLIN },
                                        desktop_pollfd(notifier->desktop) };
                if (poll(fds, N_ELEMENTS(fds), busy ? 0 : patience_ms(notifier)) < 0 && errno != EINTR)
                        return error_system(error, errno, "cannot wait for requests");
                if (fds[0].revents)
                        return 0;
                watch_update(&notifier->watch, fds[1].revents);
                if (fds[2].revents)
                        take_replies(notifier);
        }
}

int notifier_run(const char *socket, int stop, Error *error) {
        static const DesktopHandlers handlers = { on_pressed, on_closed, on_server_changed };
        scoped(link_free) Link *events = link_new(socket), *answers = link_new(socket);
        scoped(desktop_free) Desktop *desktop = NULL;
        Notifier notifier = { .answers = answers, .prompts = TAILQ_HEAD_INITIALIZER(notifier.prompts) };
        int r = desktop_open(&handlers, &notifier, &desktop, error);
        if (r == 0)
                r = desktop_claim(desktop, socket, error);
        if (r < 0)
                return r;
        /* Waiting would not help somebody who is not admitted. */
        if (link_connect(events, error) == -EACCES)
                return -EACCES;

        notifier.desktop = desktop;
        watch_start(&notifier.watch, events, NULL, NULL);
        notifier.sbxd_away = !notifier.watch.reconnect_at; /* so that the first state is said too */
        r = serve(&notifier, stop, error);

        Prompt *prompt, *next;
        TAILQ_FOREACH_SAFE(prompt, &notifier.prompts, link, next)
                prompt_free(&notifier, prompt);
        watch_clear(&notifier.watch);
        return r;
}
