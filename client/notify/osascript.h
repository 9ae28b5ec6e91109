/* One dialog of macOS, shown by a run of osascript. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

#define DIALOG_BUTTONS 3 /* the most that `display dialog` takes */

typedef struct Osascript {
        pid_t pid; /* 0 while none runs */
        int output, complaints;
} Osascript;

/* `labels` go from left to right, and end with NULL. Where there is room, a button that dismisses is put before them.
 */
int osascript_start(Osascript *run, const char *text, const char *const *labels, Error *error);
/* Call it when `output` is readable. Gives the label that was pressed, or NULL if the dialog went without an answer. */
int osascript_finish(Osascript *run, char **label, Error *error);
/* Takes the dialog off the screen, if there is one. */
void osascript_stop(Osascript *run);
