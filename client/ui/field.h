/* One row of the wizard, and what keys do to it. */
#pragma once

#include <jansson.h>

#include "client/ui/input.h"

typedef enum Step {
        STEP_NAME,
        STEP_AGENTS,
        STEP_TOOLS,
        STEP_SECRETS,
        STEP_FOLDERS,
        STEP_NETWORK,
        STEP_SIZE,
        STEP_REVIEW,
} Step;

typedef enum FieldFlags {
        FIELD_BOX = 1 << 0,    /* can be ticked */
        FIELD_TEXT = 1 << 1,   /* can be typed into, which also ticks it */
        FIELD_HIDDEN = 1 << 2, /* its text is never shown */
} FieldFlags;

typedef struct Field {
        Step step;
        const char *key; /* the setting that it stands for, or is an entry of */
        FieldFlags flags;
        char *title, *note;
        json_t *choices; /* if its text is one of a list */

        char *text;
        size_t cursor; /* in bytes */
        bool ticked;
        bool touched;    /* by the user, so that a profile leaves it alone */
        bool overflowed; /* something that was typed did not fit */
} Field;

void field_clear(Field *field);
void field_set_text(Field *field, const char *text);
/* A new string: the text without the white space around it. */
char *field_value(const Field *field);
/* Returns whether the press meant something to the field. */
bool field_press(Field *field, Press press);
