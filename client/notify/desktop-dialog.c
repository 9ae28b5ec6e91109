/* The desktop of macOS. Its dialogs all appear in the same place, where one that closes would uncover another's button
 * under the pointer. So there is one at a time. */
#include <string.h>

#include "client/notify/desktop.h"
#include "client/notify/osascript.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/portable.h"

typedef struct Dialog {
        Popup popup;
        json_t *wording;
        TAILQ_ENTRY(Dialog) link;
} Dialog;

struct Desktop {
        const DesktopHandlers *handlers;
        void *userdata;
        TAILQ_HEAD(, Dialog) dialogs; /* the first is shown; only news of the user's own answers waits behind it */
        Osascript run;
        uint32_t last_id;
        int claim;
};

const char desktop_start_hint[] = "Load the launchd agent sbx.notify, or run `sbxctl notify` in a terminal.";
const char desktop_button_hint[] = "The dialog may have been behind another window, or on another display.";

int desktop_open(const DesktopHandlers *handlers, void *userdata, Desktop **out, Error *error) {
        Desktop *desktop = *out = xnew(Desktop);
        *desktop = (Desktop){ .handlers = handlers, .userdata = userdata, .claim = -1 };
        TAILQ_INIT(&desktop->dialogs);
        return 0;
}

static void dialog_free(Dialog *dialog) {
        json_decref(dialog->wording);
        free(dialog);
}
DEFINE_SCOPED(Dialog, dialog_free);

void desktop_free(Desktop *desktop) {
        if (!desktop)
                return;
        osascript_stop(&desktop->run);
        Dialog *dialog, *next;
        TAILQ_FOREACH_SAFE(dialog, &desktop->dialogs, link, next)
                dialog_free(dialog);
        fd_close(&desktop->claim);
        free(desktop);
}

/* Not by XDG_STATE_HOME, which a shell may have and launchd has not. NULL without a home folder. */
static char *claim_path(const char *socket) {
        const char *home = getenv("HOME");
        scoped_free char *name = desktop_claim_name(socket);
        return home && *home == '/' ? xasprintf("%s/.local/state/sbx/%s", home, name) : NULL;
}

int desktop_claim(Desktop *desktop, const char *socket, Error *error) {
        scoped_free char *path = claim_path(socket);
        if (!path)
                return error_set(error, ENOENT, NULL, "HOME names no folder");
        for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
                *slash = '\0';
                mkdir(path, 0700);
                *slash = '/';
        }

        desktop->claim = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (desktop->claim >= 0 && fcntl(desktop->claim, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) == 0)
                return 0;
        if (desktop->claim >= 0 && (errno == EAGAIN || errno == EACCES))
                return error_set(error, EEXIST, NULL, "`sbxctl notify` already runs on this desktop, for %s", socket);
        return error_system(error, errno, "cannot lock %s", path);
}

bool desktop_is_claimed(Desktop *desktop, const char *socket) {
        scoped_free char *path = claim_path(socket);
        scoped_fd fd = path ? open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC) : -1;
        struct flock holder = { .l_type = F_WRLCK };
        return fd >= 0 && fcntl(fd, F_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
}

int desktop_abilities(Desktop *desktop, Abilities *abilities, Error *error) {
        *abilities = (Abilities){ .buttons = true, .delay_ms = LIMIT_NOTIFY_QUIET_MS };
        return 0;
}

bool desktop_has_room(const Desktop *desktop) {
        return TAILQ_EMPTY(&desktop->dialogs);
}

/* The buttons go backwards: Allow is then on the right as usual, and not first in line for the keyboard. */
static int dialog_start(Desktop *desktop, const Dialog *dialog, Error *error) {
        json_t *buttons = json_object_get(dialog->wording, "buttons"), *label;
        size_t count = json_object_size(buttons);
        scoped_free const char **labels = xcalloc(count + 1, sizeof(char *));
        const char *key;
        json_object_foreach(buttons, key, label)
                labels[--count] = json_string_value(label);
        scoped_free char *text =
                xasprintf("%s\n\n%s", text_of(dialog->wording, "summary"), text_of(dialog->wording, "body"));
        return osascript_start(&desktop->run, text, labels, error);
}

int desktop_show(Desktop *desktop, const json_t *wording, Popup *popup, Error *error) {
        Dialog *dialog = xnew(Dialog);
        *dialog = (Dialog){ .popup.id = ++desktop->last_id, .wording = json_deep_copy(wording) };
        int r = desktop_has_room(desktop) ? dialog_start(desktop, dialog, error) : 0;
        if (r < 0) {
                dialog_free(dialog);
                return r;
        }
        TAILQ_INSERT_TAIL(&desktop->dialogs, dialog, link);
        *popup = dialog->popup;
        return 0;
}

void desktop_close(Desktop *desktop, const Popup *popup) {
        Dialog *dialog;
        TAILQ_FOREACH(dialog, &desktop->dialogs, link)
                if (popup_equal(&dialog->popup, popup))
                        break;
        if (!dialog)
                return;
        if (dialog == TAILQ_FIRST(&desktop->dialogs))
                osascript_stop(&desktop->run);
        TAILQ_REMOVE(&desktop->dialogs, dialog, link);
        dialog_free(dialog);
}

static const char *key_of(const Dialog *dialog, const char *pressed) {
        const char *key;
        json_t *label;
        json_object_foreach(json_object_get(dialog->wording, "buttons"), key, label)
                if (streq(json_string_value(label), pressed))
                        return key;
        return NULL;
}

static int take_answer(Desktop *desktop, Error *error) {
        scoped(dialog_free) Dialog *dialog = TAILQ_FIRST(&desktop->dialogs);
        scoped_free char *label = NULL;
        TAILQ_REMOVE(&desktop->dialogs, dialog, link);
        int r = osascript_finish(&desktop->run, &label, error);
        if (r < 0)
                return r;

        const char *key = key_of(dialog, label);
        if (key)
                desktop->handlers->pressed(desktop->userdata, &dialog->popup, key);
        else
                desktop->handlers->closed(desktop->userdata, &dialog->popup);
        return 1;
}

int desktop_process(Desktop *desktop, Error *error) {
        if (TAILQ_EMPTY(&desktop->dialogs))
                return 0;
        if (!desktop->run.pid)
                return dialog_start(desktop, TAILQ_FIRST(&desktop->dialogs), error);
        struct pollfd answer = desktop_pollfd(desktop);
        return poll(&answer, 1, 0) > 0 ? take_answer(desktop, error) : 0;
}

struct pollfd desktop_pollfd(Desktop *desktop) {
        return (struct pollfd){ .fd = desktop->run.pid ? desktop->run.output : -1, .events = POLLIN };
}
