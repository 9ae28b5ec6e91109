#include "client/keys.h"

#include <string.h>

#define CTRL_BRACKET 0x1d
#define MODIFIER_CTRL 4
#define EVENT_RELEASE 3
#define OTHER_KEYS_MARK 27
#define FIELDS 3

typedef enum Verdict {
        VERDICT_OTHER,
        VERDICT_PRESS,
        VERDICT_RELEASE,
} Verdict;

/* kitty sends CSI key:shifted:base ; modifiers:event u. modifyOtherKeys sends CSI 27 ; modifiers ; key ~. */
static Verdict judge(const char *parameters, size_t size, char final) {
        unsigned fields[FIELDS][FIELDS] = { 0 };
        for (size_t i = 0, field = 0, part = 0; i < size && field < FIELDS; i++)
                if (parameters[i] == ';') {
                        field++;
                        part = 0;
                } else if (parameters[i] == ':') {
                        part++;
                } else if (part < FIELDS) {
                        fields[field][part] = fields[field][part] * 10 + (unsigned)(parameters[i] - '0');
                }

        unsigned key = final == 'u' ? fields[0][0] : final == '~' && fields[0][0] == OTHER_KEYS_MARK ? fields[2][0] : 0;
        /* On a layout without Latin letters, the key is known by its place on a US keyboard. */
        bool bracket = key == ']' || key == CTRL_BRACKET || (key > 0x7f && fields[0][2] == ']');
        if (!bracket || fields[1][0] == 0 || !((fields[1][0] - 1) & MODIFIER_CTRL))
                return VERDICT_OTHER;
        return fields[1][1] == EVENT_RELEASE ? VERDICT_RELEASE : VERDICT_PRESS;
}

void key_scanner_flush(KeyScanner *scanner, struct evbuffer *out) {
        evbuffer_add(out, scanner->held, scanner->n_held);
        scanner->n_held = 0;
}

static bool scan(KeyScanner *scanner, char byte, struct evbuffer *out) {
        size_t held = scanner->n_held;
        bool continues = held == 1 ? byte == '[' : held > 1 && byte >= '0' && byte <= ';';
        if (continues && held < sizeof(scanner->held)) {
                scanner->held[scanner->n_held++] = byte;
                return false;
        }

        Verdict verdict = held > 2 ? judge(scanner->held + 2, held - 2, byte) : VERDICT_OTHER;
        if (verdict != VERDICT_OTHER) {
                scanner->n_held = 0;
                return verdict == VERDICT_PRESS;
        }

        if (held > 0)
                key_scanner_flush(scanner, out);
        if (byte == KEY_ESCAPE)
                scanner->held[scanner->n_held++] = byte;
        else if (byte != CTRL_BRACKET)
                evbuffer_add(out, &byte, 1);
        return byte == CTRL_BRACKET;
}

bool key_scanner_feed(KeyScanner *scanner, const char *data, size_t size, size_t *used, struct evbuffer *out) {
        for (*used = 0; *used < size;)
                if (scan(scanner, data[(*used)++], out))
                        return true;
        return false;
}

static KeyReader next_state(KeyReader state, char byte) {
        switch (state) {
        case READER_ESCAPE:
                if (byte == '[')
                        return READER_CONTROL_START;
                if (byte == 'O')
                        return READER_SKIP_1;
                return byte && strchr("]PX^_", byte) ? READER_STRING : READER_KEYS;
        case READER_CONTROL_START:
        case READER_CONTROL:
                if (state == READER_CONTROL_START && byte == 'M') /* an old mouse report: three raw bytes follow */
                        return READER_SKIP_3;
                return byte >= '@' ? READER_KEYS : READER_CONTROL;
        case READER_STRING:
                return byte == '\a' ? READER_KEYS : READER_STRING;
        case READER_SKIP_3:
                return READER_SKIP_2;
        case READER_SKIP_2:
                return READER_SKIP_1;
        default:
                return READER_KEYS;
        }
}

char key_reader_feed(KeyReader *reader, char byte) {
        KeyReader before = *reader;
        /* No reply holds these two, so they free a user who began a sequence by accident. */
        if (byte == KEY_INTERRUPT || byte == '\r')
                *reader = READER_KEYS;
        else
                *reader = byte == KEY_ESCAPE ? READER_ESCAPE : next_state(before, byte);
        return (char)(*reader == READER_KEYS && (before == READER_KEYS || byte == KEY_INTERRUPT) ? byte : 0);
}
