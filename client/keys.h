/* Reading what the user's terminal sends. Nothing here does I/O. */
#pragma once

#include <event2/buffer.h>

#include "proto/util.h"

/* Looks for Ctrl-] in input on its way to the guest. Zeroed, it is ready. */
typedef struct KeyScanner {
        char held[48]; /* what may yet turn out to be Ctrl-] */
        size_t n_held;
} KeyScanner;

/* Passes input on to `out`, and stops after a Ctrl-]. Returns whether there was one; *used is how far it read. */
bool key_scanner_feed(KeyScanner *scanner, const char *data, size_t size, size_t *used, struct evbuffer *out);
/* Passes on what is held. For when nothing has followed it, as after the Escape key. */
void key_scanner_flush(KeyScanner *scanner, struct evbuffer *out);

/* Tells the user's keys from the terminal's replies and reports, which a guest can provoke. */
typedef enum KeyReader {
        READER_KEYS,
        READER_ESCAPE,
        READER_CONTROL_START,
        READER_CONTROL,
        READER_STRING,
        READER_SKIP_3,
        READER_SKIP_2,
        READER_SKIP_1,
} KeyReader;

#define KEY_INTERRUPT '\003'
#define KEY_ESCAPE '\033'

/* Returns the key, or 0 for a byte of a sequence. */
char key_reader_feed(KeyReader *reader, char byte);
