/* The desktop's notification server, org.freedesktop.Notifications, on the session bus. */
#include <stdio.h>
#include <string.h>

#include "client/lazy/libsystemd.h"
#include "client/notify/desktop.h"
#include "client/print.h"
#include "proto/limits.h"

#define SERVICE "org.freedesktop.Notifications"
#define OBJECT "/org/freedesktop/Notifications"
#define BUS "org.freedesktop.DBus"
#define URGENCY_CRITICAL 2 /* the only one that every desktop leaves on the screen */
#define NEVER_EXPIRES 0

DEFINE_SCOPED(sd_bus_message, sd_bus_message_unref);
#define scoped_message scoped(sd_bus_message_unref) sd_bus_message

static void failure_clear(sd_bus_error *failure) {
        sd_bus_error_free(failure);
}

struct Desktop {
        sd_bus *bus;
        const DesktopHandlers *handlers;
        void *userdata;
};

const char desktop_start_hint[] =
        "Run `systemctl --user start sbx-notify`, or have your desktop start `sbxctl notify`.";
const char desktop_button_hint[] = "Some desktops keep buttons in a menu: with dunst, run `dunstctl context`.";

/* The bus fills in the sender, so it cannot be forged. */
static bool read_popup(sd_bus_message *message, Popup *popup) {
        const char *sender = sd_bus_message_get_sender(message);
        snprintf(popup->server, sizeof(popup->server), "%s", sender ? sender : "");
        return sender && sd_bus_message_read(message, "u", &popup->id) > 0;
}

static int on_signal(sd_bus_message *message, void *userdata, sd_bus_error *unused) {
        const Desktop *desktop = userdata;
        const char *key, *name, *former;
        Popup popup;
        if (sd_bus_message_is_signal(message, SERVICE, "ActionInvoked") > 0) {
                if (read_popup(message, &popup) && sd_bus_message_read(message, "s", &key) > 0)
                        desktop->handlers->pressed(desktop->userdata, &popup, key);
        } else if (sd_bus_message_is_signal(message, SERVICE, "NotificationClosed") > 0) {
                if (read_popup(message, &popup))
                        desktop->handlers->closed(desktop->userdata, &popup);
        } else if (sd_bus_message_is_signal(message, BUS, "NameOwnerChanged") > 0) {
                if (streq(sd_bus_message_get_sender(message), BUS) && desktop->handlers->server_changed &&
                    sd_bus_message_read(message, "ss", &name, &former) > 0)
                        desktop->handlers->server_changed(desktop->userdata, former);
        }
        return 0;
}

int desktop_open(const DesktopHandlers *handlers, void *userdata, Desktop **out, Error *error) {
        static const char *const matches[] = {
                "type='signal',interface='" SERVICE "',path='" OBJECT "'",
                "type='signal',sender='" BUS "',member='NameOwnerChanged',arg0='" SERVICE "'",
        };
        scoped(desktop_free) Desktop *desktop = xnew(Desktop);
        *desktop = (Desktop){ .handlers = handlers, .userdata = userdata };

        int r = sd_bus_open_user(&desktop->bus);
        if (r >= 0)
                r = sd_bus_set_method_call_timeout(desktop->bus, LIMIT_NOTIFY_CALL_SECONDS * UINT64_C(1000000));
        for (size_t i = 0; r >= 0 && i < N_ELEMENTS(matches); i++)
                r = sd_bus_add_match(desktop->bus, NULL, matches[i], on_signal, desktop);
        if (r < 0)
                return error_set(
                        error, ENOTCONN, "Run this in a desktop session. Elsewhere, `sbxctl ui` shows requests.",
                        "cannot reach the session bus: %s",
                        r == -ENOMEDIUM ? "neither DBUS_SESSION_BUS_ADDRESS nor XDG_RUNTIME_DIR is set" : strerror(-r));
        *out = ptr_move(&desktop);
        return 0;
}

void desktop_free(Desktop *desktop) {
        if (!desktop)
                return;
        sd_bus_flush_close_unref(desktop->bus);
        free(desktop);
}

int desktop_claim(Desktop *desktop, const char *socket, Error *error) {
        scoped_free char *name = desktop_claim_name(socket);
        int r = sd_bus_request_name(desktop->bus, name, 0);
        if (r == -EEXIST)
                return error_set(error, r, NULL, "`sbxctl notify` already runs on this desktop, for %s", socket);
        return r < 0 ? error_system(error, r, "cannot take a name on the session bus") : 0;
}

bool desktop_is_claimed(Desktop *desktop, const char *socket) {
        scoped_free char *name = desktop_claim_name(socket);
        return sd_bus_call_method(desktop->bus, BUS, "/org/freedesktop/DBus", BUS, "GetNameOwner", NULL, NULL, "s",
                                  name) >= 0;
}

static int call(Desktop *desktop, sd_bus_message *message, sd_bus_message **reply, Error *error) {
        __attribute__((cleanup(failure_clear))) sd_bus_error failure = SD_BUS_ERROR_NULL;
        int r = sd_bus_call(desktop->bus, message, 0, &failure, reply);
        if (r < 0)
                return error_set(error, ENOTCONN, "Start one, such as dunst or mako.",
                                 "no notification server answers: %s",
                                 failure.message ? failure.message : strerror(-r));
        return 0;
}

int desktop_abilities(Desktop *desktop, Abilities *abilities, Error *error) {
        scoped_message *message = NULL, *reply = NULL;
        int r = sd_bus_message_new_method_call(desktop->bus, &message, SERVICE, OBJECT, SERVICE, "GetCapabilities");
        if (r < 0)
                return error_system(error, r, "cannot use the session bus");
        r = call(desktop, message, &reply, error);
        if (r < 0)
                return r;

        const char *name;
        *abilities = (Abilities){ 0 };
        r = sd_bus_message_enter_container(reply, 'a', "s");
        while (r > 0 && (r = sd_bus_message_read(reply, "s", &name)) > 0) {
                abilities->buttons |= streq(name, "actions");
                abilities->markup |= streq(name, "body-markup");
        }
        return r < 0 ? error_system(error, r, "cannot read what the notification server can do") : 0;
}

bool desktop_has_room(const Desktop *desktop) {
        return true;
}

static int append_wording(sd_bus_message *message, const json_t *wording) {
        json_t *buttons = json_object_get(wording, "buttons"), *label;
        const char *key;
        int r = sd_bus_message_append(message, "susss", "sbx", 0, "dialog-question", text_of(wording, "summary"),
                                      text_of(wording, "body"));
        if (r >= 0)
                r = sd_bus_message_open_container(message, 'a', "s");
        json_object_foreach(buttons, key, label)
                if (r >= 0)
                        r = sd_bus_message_append(message, "ss", key, json_string_value(label));
        if (r >= 0)
                r = sd_bus_message_close_container(message);
        return r < 0 ? r : sd_bus_message_append(message, "a{sv}i", 1, "urgency", "y", URGENCY_CRITICAL, NEVER_EXPIRES);
}

int desktop_show(Desktop *desktop, const json_t *wording, Popup *popup, Error *error) {
        scoped_message *message = NULL, *reply = NULL;
        int r = sd_bus_message_new_method_call(desktop->bus, &message, SERVICE, OBJECT, SERVICE, "Notify");
        if (r >= 0)
                r = append_wording(message, wording);
        if (r < 0)
                return error_system(error, r, "cannot put a prompt together");
        r = call(desktop, message, &reply, error);
        if (r == 0 && !read_popup(reply, popup))
                return error_set(error, EBADMSG, NULL, "the notification server gave the prompt no id");
        return r;
}

void desktop_close(Desktop *desktop, const Popup *popup) {
        sd_bus_call_method_async(desktop->bus, NULL, popup->server, OBJECT, SERVICE, "CloseNotification", NULL, NULL,
                                 "u", popup->id);
}

int desktop_process(Desktop *desktop, Error *error) {
        int r = sd_bus_process(desktop->bus, NULL);
        return r < 0 ? error_set(error, ECONNRESET, NULL, "the session bus has gone") : r > 0;
}

struct pollfd desktop_pollfd(Desktop *desktop) {
        return (struct pollfd){ .fd = sd_bus_get_fd(desktop->bus), .events = (short)sd_bus_get_events(desktop->bus) };
}
