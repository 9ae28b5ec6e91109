/* The host's own menu, behind Ctrl-]. The guest's output must be paused while it is open. */
#pragma once

#include "client/watch.h"

typedef enum MenuResult {
        MENU_BACK,
        MENU_DETACH,
} MenuResult;

/* `pending` is what was read after the Ctrl-]. The terminal is raw, and is left in its default modes. */
MenuResult menu_run(Watch *watch, const char *pending, size_t n_pending);
