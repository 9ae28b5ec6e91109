/* Where prompts appear. The build picks desktop-bus.c or desktop-dialog.c. */
#pragma once

#include <jansson.h>
#include <poll.h>

#include "proto/error.h"

#define BUS_NAME_SIZE 256

typedef struct Desktop Desktop;

typedef struct Abilities {
        bool buttons, markup;
        unsigned delay_ms; /* allowed for a prompt to appear after desktop_show() */
} Abilities;

/* Each server counts its ids anew, so an id means something only together with the server's unique name. */
typedef struct Popup {
        char server[BUS_NAME_SIZE];
        uint32_t id;
} Popup;

/* They are called from desktop_process() only. Anybody on the bus can send a signal: compare with popup_equal(). */
typedef struct DesktopHandlers {
        void (*pressed)(void *userdata, const Popup *popup, const char *key);
        void (*closed)(void *userdata, const Popup *popup);
        /* `former` is the unique name of the server that is gone, or "". */
        void (*server_changed)(void *userdata, const char *former);
} DesktopHandlers;

/* For `doctor`: what to do if no notifier runs, and if the test prompt's button was not pressed. */
extern const char desktop_start_hint[], desktop_button_hint[];

int desktop_open(const DesktopHandlers *handlers, void *userdata, Desktop **out, Error *error);
void desktop_free(Desktop *desktop);
DEFINE_SCOPED(Desktop, desktop_free);

/* One notifier for each desktop and socket. Fails with EEXIST if there is another. */
int desktop_claim(Desktop *desktop, const char *socket, Error *error);
bool desktop_is_claimed(Desktop *desktop, const char *socket);
char *desktop_claim_name(const char *socket);

int desktop_abilities(Desktop *desktop, Abilities *abilities, Error *error);
/* Whether a prompt would appear at once. */
bool desktop_has_room(const Desktop *desktop);
/* `wording` has `summary`, `body`, and `buttons`: labels by key. */
int desktop_show(Desktop *desktop, const json_t *wording, Popup *popup, Error *error);
void desktop_close(Desktop *desktop, const Popup *popup);
bool popup_equal(const Popup *a, const Popup *b);

/* Any call above may read signals ahead. So poll only if desktop_process() was the last, and returned 0: it returns 1
 * if it has handled something. */
int desktop_process(Desktop *desktop, Error *error);
struct pollfd desktop_pollfd(Desktop *desktop);
