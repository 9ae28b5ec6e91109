/* The test prompt of `sbxctl doctor`. */
#include "client/notify/notify.h"
#include "client/notify/wording.h"
#include "client/print.h"
#include "proto/limits.h"

#define BUTTON_TEST "test"

typedef struct Trial {
        Popup popup;
        bool pressed, closed;
} Trial;

static void on_pressed(void *userdata, const Popup *popup, const char *key) {
        Trial *trial = userdata;
        trial->pressed |= popup_equal(popup, &trial->popup) && streq(key, BUTTON_TEST);
}

static void on_closed(void *userdata, const Popup *popup) {
        Trial *trial = userdata;
        trial->closed |= popup_equal(popup, &trial->popup);
}

static json_t *check(const char *name, const char *status, const char *detail, const char *hint) {
        return json_pack("{ss ss ss ss}", "name", name, "status", status, "detail", detail, "hint", hint);
}

static int await_press(Desktop *desktop, const Trial *trial, Error *error) {
        uint64_t end = now_monotonic_ms() + LIMIT_NOTIFY_TEST_SECONDS * UINT64_C(1000);
        for (uint64_t now; !trial->pressed && !trial->closed && (now = now_monotonic_ms()) < end;) {
                int busy = desktop_process(desktop, error);
                if (busy < 0)
                        return busy;
                struct pollfd bus = desktop_pollfd(desktop);
                poll(&bus, 1, busy ? 0 : (int)(end - now));
        }
        return 0;
}

static json_t *check_prompt(Desktop *desktop, Trial *trial) {
        Abilities abilities;
        Error error;
        if (desktop_abilities(desktop, &abilities, &error) < 0)
                return check("prompt", "failed", error.message, error.hint);
        json_auto_t *wording =
                wording_of_news("A test of sbxctl", "A sandbox's request will look like this.", abilities);
        if (abilities.buttons)
                json_object_set_new(wording, "buttons", json_pack("{ss}", BUTTON_TEST, "It works"));
        if (desktop_show(desktop, wording, &trial->popup, &error) < 0)
                return check("prompt", "failed", error.message, error.hint);
        if (!abilities.buttons)
                return check("prompt", "warning", "sent, but this desktop has no buttons",
                             "A prompt shows the command to type instead.");

        say("Press \"It works\" on the test prompt.");
        if (await_press(desktop, trial, &error) < 0)
                return check("prompt", "failed", error.message, error.hint);
        if (!trial->closed)
                desktop_close(desktop, &trial->popup);
        if (trial->pressed)
                return check("prompt", "ok", "shown, and its button works", "");
        return check("prompt", "warning", "sent, but its button was not pressed", desktop_button_hint);
}

static json_t *check_notifier(Desktop *desktop, const char *socket) {
        if (desktop_is_claimed(desktop, socket))
                return check("notify", "ok", "`sbxctl notify` runs", "");
        return check("notify", "warning", "`sbxctl notify` does not run, so requests do not reach the desktop",
                     desktop_start_hint);
}

json_t *notify_check(const char *socket) {
        static const DesktopHandlers handlers = { on_pressed, on_closed };
        scoped(desktop_free) Desktop *desktop = NULL;
        Trial trial = { 0 };
        Error error;
        if (desktop_open(&handlers, &trial, &desktop, &error) < 0)
                return json_pack("[o]", check("prompt", "failed", error.message, error.hint));
        json_t *notifier = check_notifier(desktop, socket);
        return json_pack("[oo]", notifier, check_prompt(desktop, &trial));
}
