/* Splits output into text and sequences, and writes out again what passes, in one plain form: valid UTF-8, 7-bit
 * introducers, and no control inside a sequence. Terminals disagree about everything else, so one of them could
 * otherwise see a sequence where this saw none. */
#include "client/filter.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/text.h"

#define ENQ 0x05
#define BEL 0x07
#define SHIFT_OUT 0x0e
#define CAN 0x18
#define SUB 0x1a
#define ESC 0x1b
#define DEL 0x7f
#define REPLACEMENT "\xef\xbf\xbd"
#define CONTROL_BYTES_MAX LIMIT_TERMINAL_CONTROL_BYTES

static void begin(Filter *filter, FilterState state) {
        filter->state = state;
        filter->n_held = 0;
        filter->held[0] = '\0';
        filter->doomed = filter->ends_at_line = false;
}

static void hold(Filter *filter, const char *bytes, size_t size) {
        size_t max = filter->state == FILTER_STRING ? LIMIT_TERMINAL_STRING_BYTES : CONTROL_BYTES_MAX;
        filter->doomed |= filter->n_held + size > max;
        if (filter->doomed)
                return;
        memcpy(filter->held + filter->n_held, bytes, size);
        filter->n_held += size;
        filter->held[filter->n_held] = '\0';
}

static void finish(Filter *filter, bool (*passes)(Filter *, const char *), const char *introducer,
                   const char *terminator, struct evbuffer *out) {
        if (!filter->doomed && passes(filter, filter->held)) {
                filter->modes |= MODE_TOUCHED;
                evbuffer_add(out, introducer, strlen(introducer));
                evbuffer_add(out, filter->held, filter->n_held);
                evbuffer_add(out, terminator, strlen(terminator));
        }
        begin(filter, FILTER_TEXT);
}

static void take_in_escape(Filter *filter, char byte, struct evbuffer *out) {
        bool first = filter->n_held == 0;
        if (first && byte == '[') {
                begin(filter, FILTER_CONTROL);
        } else if (first && strchr("]PX^_k", byte)) {
                /* Of the strings only OSC may pass. The others carry files, pass-through, or text to echo back. */
                begin(filter, FILTER_STRING);
                filter->doomed = byte != ']';
        } else {
                hold(filter, &byte, 1);
                if (byte >= '0')
                        finish(filter, filter_passes_escape, "\033", "", out);
        }
}

static void take_printable(Filter *filter, const char *bytes, size_t size, struct evbuffer *out) {
        if (filter->state == FILTER_STRING_ESCAPE && bytes[0] == '\\') {
                finish(filter, filter_passes_command, "\033]", "\033\\", out);
                return;
        }
        if (filter->state == FILTER_STRING_ESCAPE)
                begin(filter, FILTER_ESCAPE);
        if (size > 1 && filter->state != FILTER_STRING)
                filter->state = FILTER_TEXT;

        if (filter->state == FILTER_TEXT) {
                evbuffer_add(out, bytes, size);
        } else if (filter->state == FILTER_ESCAPE) {
                take_in_escape(filter, bytes[0], out);
        } else {
                hold(filter, bytes, size);
                if (filter->state == FILTER_CONTROL && bytes[0] >= '@')
                        finish(filter, filter_passes_control, "\033[", "", out);
        }
}

static void take_control(Filter *filter, char byte, struct evbuffer *out) {
        if (filter->state == FILTER_STRING_ESCAPE)
                begin(filter, FILTER_ESCAPE);
        if (filter->ends_at_line && byte == '\n')
                begin(filter, FILTER_TEXT);

        if (byte == CAN || byte == SUB) {
                begin(filter, FILTER_TEXT);
        } else if (filter->state == FILTER_STRING) {
                if (byte == ESC)
                        filter->state = FILTER_STRING_ESCAPE;
                else if (byte == BEL)
                        finish(filter, filter_passes_command, "\033]", "\a", out);
                else if (byte != '\r' && byte != '\n') /* base64(1) wraps its lines */
                        filter->doomed = true;
        } else if (byte == ESC) {
                begin(filter, FILTER_ESCAPE);
        } else if (byte != ENQ && byte != DEL) { /* ENQ makes a terminal type its answerback text */
                filter->modes |= byte == SHIFT_OUT ? MODE_TOUCHED : 0;
                evbuffer_add(out, &byte, 1);
        }
}

/* A C1 control is another spelling of ESC and a letter. */
static void take_c1(Filter *filter, uint32_t character, bool stray, struct evbuffer *out) {
        char letter = (char)(character - 0x40);
        if (!strchr("[]PX^_\\", letter)) {
                take_printable(filter, REPLACEMENT, strlen(REPLACEMENT), out);
                return;
        }
        take_control(filter, ESC, out);
        take_printable(filter, &letter, 1, out);
        filter->ends_at_line = stray && filter->state == FILTER_STRING;
}

static size_t character_length(uint8_t lead) {
        return lead < 0xc2 || lead > 0xf4 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

static void take_character(Filter *filter, struct evbuffer *out) {
        uint32_t character;
        size_t size = utf8_decode(filter->character, filter->n_character, &character);
        filter->n_character = 0;
        if (size == 0)
                take_printable(filter, REPLACEMENT, strlen(REPLACEMENT), out);
        else if (character < 0xa0)
                take_c1(filter, character, false, out);
        else
                take_printable(filter, filter->character, size, out);
}

static void take_byte(Filter *filter, char byte, struct evbuffer *out) {
        uint8_t value = (uint8_t)byte;
        if (filter->n_character > 0 && (value & 0xc0) != 0x80)
                take_character(filter, out);

        if (filter->n_character > 0 || value >= 0xa0) {
                filter->character[filter->n_character++] = byte;
                if (filter->n_character == character_length((uint8_t)filter->character[0]))
                        take_character(filter, out);
        } else if (value >= 0x80) {
                take_c1(filter, value, true, out);
        } else if (value < ' ' || value == DEL) {
                take_control(filter, byte, out);
        } else {
                take_printable(filter, &byte, 1, out);
        }
}

static size_t plain_run(const uint8_t *bytes, size_t size) {
        size_t run = 0;
        while (run < size && ((bytes[run] >= ' ' && bytes[run] < DEL) || bytes[run] == '\r' || bytes[run] == '\n'))
                run++;
        return run;
}

void filter_feed(Filter *filter, const void *data, size_t size, struct evbuffer *out) {
        const uint8_t *bytes = data;
        for (size_t done = 0; done < size;) {
                bool in_text = filter->state == FILTER_TEXT && filter->n_character == 0;
                size_t run = in_text ? plain_run(bytes + done, size - done) : 0;
                if (run > 0)
                        evbuffer_add(out, bytes + done, run);
                else
                        take_byte(filter, (char)bytes[done], out);
                done += MAX(run, 1);
        }
}
