#include "client/ui/input.h"

#include <string.h>

#include "proto/text.h"

#define CONTROL(letter) ((letter)&0x1f)
#define DELETE 0x7f

static PressKind sequence_meaning(const char *sequence) {
        static const struct {
                const char *const spellings[5];
                PressKind kind;
        } known[] = {
                { { "[A", "OA" }, PRESS_UP },
                { { "[B", "OB" }, PRESS_DOWN },
                { { "[C", "OC" }, PRESS_RIGHT },
                { { "[D", "OD" }, PRESS_LEFT },
                { { "[H", "OH", "[1~", "[7~" }, PRESS_HOME },
                { { "[F", "OF", "[4~", "[8~" }, PRESS_END },
                { { "[3~" }, PRESS_DELETE },
                { { "[5~" }, PRESS_PAGE_UP },
                { { "[6~" }, PRESS_PAGE_DOWN },
                { { "[Z" }, PRESS_BACK_TAB },
        };
        for (size_t i = 0; i < N_ELEMENTS(known); i++)
                if (strv_contains(known[i].spellings, sequence))
                        return known[i].kind;
        return PRESS_NONE;
}

static Press take_sequence_byte(Input *input, char byte) {
        if (byte == KEY_ESCAPE)
                input->n_sequence = 0;
        else if (input->n_sequence + 1 < sizeof(input->sequence))
                input->sequence[input->n_sequence++] = byte;
        input->sequence[input->n_sequence] = '\0';
        if (input->reader != READER_KEYS)
                return (Press){ PRESS_NONE };

        input->n_sequence = 0;
        if (streq(input->sequence, "[200~") || streq(input->sequence, "[201~"))
                input->pasting = streq(input->sequence, "[200~");
        return (Press){ input->pasting ? PRESS_NONE : sequence_meaning(input->sequence) };
}

static PressKind control_meaning(char byte) {
        static const PressKind known[DELETE + 1] = {
                ['\r'] = PRESS_ENTER,           ['\t'] = PRESS_TAB,
                [DELETE] = PRESS_BACKSPACE,     [CONTROL('A')] = PRESS_HOME,
                [CONTROL('E')] = PRESS_END,     [CONTROL('H')] = PRESS_BACKSPACE,
                [CONTROL('L')] = PRESS_REDRAW,  [CONTROL('U')] = PRESS_ERASE_LINE,
                [CONTROL('Z')] = PRESS_SUSPEND,
        };
        return known[(uint8_t)byte];
}

static Press take_character_byte(Input *input, char byte) {
        bool continues = ((uint8_t)byte & 0xc0) == 0x80;
        if (!continues || input->n_character + 1 == sizeof(input->character))
                input->n_character = 0;
        input->character[input->n_character++] = byte;

        uint32_t character;
        if (utf8_decode(input->character, input->n_character, &character) == 0)
                return (Press){ PRESS_NONE };
        Press press = { input->pasting ? PRESS_PASTED : PRESS_TEXT };
        memcpy(press.text, input->character, input->n_character);
        input->n_character = 0;
        return press;
}

Press input_feed(Input *input, char byte) {
        if (byte == KEY_ESCAPE && input_may_be_escape(input))
                return (Press){ PRESS_ESCAPE };
        if (!key_reader_feed(&input->reader, byte))
                return take_sequence_byte(input, byte);

        /* Also the way out of a paste whose end was lost. */
        if (byte == KEY_INTERRUPT) {
                input->pasting = false;
                return (Press){ PRESS_INTERRUPT };
        }
        if (!input->pasting && ((uint8_t)byte < ' ' || byte == DELETE))
                return (Press){ control_meaning(byte) };
        return take_character_byte(input, byte);
}

bool input_may_be_escape(const Input *input) {
        return input->reader == READER_ESCAPE && !input->pasting;
}

Press input_take_escape(Input *input) {
        input->reader = READER_KEYS;
        return (Press){ PRESS_ESCAPE };
}

char press_letter(Press press) {
        return (char)(press.kind == PRESS_TEXT && !press.text[1] ? press.text[0] : 0);
}

bool press_leaves(Press press) {
        return press.kind == PRESS_ESCAPE || press.kind == PRESS_INTERRUPT || press_letter(press) == 'q';
}
