/* Stands between a guest's output and the user's terminal, which must be in UTF-8. It does no I/O. */
#pragma once

#include <event2/buffer.h>

#include "proto/limits.h"
#include "proto/util.h"

/* What the output so far may have done to the terminal, and so what has to be undone. */
typedef enum TerminalModes {
        MODE_TOUCHED = 1 << 0, /* any sequence at all */
        MODE_ALTERNATE_SCREEN = 1 << 1,
        MODE_KITTY_KEYS = 1 << 2,
        MODE_OTHER_KEYS = 1 << 3,
        MODE_CURSOR_SHAPE = 1 << 4,
        MODE_HYPERLINK = 1 << 5,
        MODE_QUERIED = 1 << 6, /* replies may still be on their way */
} TerminalModes;

typedef enum FilterState {
        FILTER_TEXT,
        FILTER_ESCAPE,
        FILTER_CONTROL,       /* after CSI */
        FILTER_STRING,        /* after OSC, DCS, APC and their like */
        FILTER_STRING_ESCAPE, /* an ESC within one */
} FilterState;

/* Zeroed, it is ready, and as strict as it can be. */
typedef struct Filter {
        bool allow_clipboard; /* writing it; never reading */
        bool allow_queries;   /* only of use if the terminal's replies go to the guest */

        unsigned modes; /* TerminalModes */
        bool painted;   /* the cursor was placed or the screen erased; for the caller to clear */

        FilterState state;
        char character[4]; /* an unfinished UTF-8 character */
        size_t n_character;
        bool doomed;       /* the sequence is read to its end, and dropped */
        bool ends_at_line; /* it began with a stray byte, which may have been text in another encoding */
        size_t n_held;
        char held[LIMIT_TERMINAL_STRING_BYTES + 1]; /* the sequence so far, without its introducer */
} Filter;

/* Adds to `out` only whole characters and whole sequences, so other output can go in between two calls. */
void filter_feed(Filter *filter, const void *data, size_t size, struct evbuffer *out);

/* What the filter lets pass; filter-policy.c. Each is given a whole sequence without introducer or terminator. */
bool filter_passes_escape(Filter *filter, const char *sequence);
bool filter_passes_control(Filter *filter, const char *sequence);
bool filter_passes_command(Filter *filter, const char *sequence);
