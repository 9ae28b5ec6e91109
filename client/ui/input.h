/* From the terminal's bytes to key presses. Not getch(): it hands a sequence that it does not know over as letters, and
 * after a session the terminal may still be answering a guest's queries. Nothing here does I/O. */
#pragma once

#include "client/keys.h"

typedef enum PressKind {
        PRESS_NONE,
        PRESS_TEXT,
        PRESS_PASTED, /* goes into a field, and is never a command */
        PRESS_ENTER,
        PRESS_ESCAPE,
        PRESS_TAB,
        PRESS_BACK_TAB,
        PRESS_UP,
        PRESS_DOWN,
        PRESS_LEFT,
        PRESS_RIGHT,
        PRESS_HOME,
        PRESS_END,
        PRESS_PAGE_UP,
        PRESS_PAGE_DOWN,
        PRESS_BACKSPACE,
        PRESS_DELETE,
        PRESS_ERASE_LINE,
        PRESS_INTERRUPT,
        PRESS_SUSPEND,
        PRESS_REDRAW,
} PressKind;

typedef struct Press {
        PressKind kind;
        char text[5]; /* one character, typed or pasted */
} Press;

/* Zeroed, it is ready. */
typedef struct Input {
        KeyReader reader;
        char sequence[8], character[5];
        size_t n_sequence, n_character;
        bool pasting;
} Input;

Press input_feed(Input *input, char byte);
/* Whether the last byte was the Escape key, if no other follows at once. Then call input_take_escape(). */
bool input_may_be_escape(const Input *input);
Press input_take_escape(Input *input);

/* The ASCII character that was typed, or 0. */
char press_letter(Press press);
bool press_leaves(Press press); /* Escape, Ctrl-C or q */
