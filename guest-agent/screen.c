#include "guest-agent/screen.h"

#include <stdio.h>
#include <string.h>
#include <vterm.h>

#include "guest-agent/modes.h"

/* libvterm's parser has room for 16 arguments, and writes past the end for more. */
#define SEPARATORS_MAX 15
#define PLAIN "\033[0m"

struct Screen {
        VTerm *terminal;
        VTermScreen *cells;
        Modes *modes;
        enum {
                IN_TEXT,
                AFTER_ESCAPE,
                IN_ARGUMENTS
        } position;
        unsigned separators;
};

/* One SGR sequence that sets a whole style. */
typedef struct Style {
        char text[96];
} Style;

static int side(unsigned length) {
        return (int)MIN(MAX(length, 2), SCREEN_SIDE_MAX);
}

/* The user's terminal answers the program's queries. */
static void discard_answer(const char *data, size_t size, void *userdata) {
}

Screen *screen_new(unsigned rows, unsigned cols) {
        Screen *screen = xnew(Screen);
        screen->terminal = must(vterm_new(side(rows), side(cols)));
        vterm_set_utf8(screen->terminal, true);
        vterm_output_set_callback(screen->terminal, discard_answer, NULL);
        screen->cells = vterm_obtain_screen(screen->terminal);
        vterm_screen_enable_altscreen(screen->cells, true);
        vterm_screen_reset(screen->cells, true);
        screen->modes = modes_new();
        return screen;
}

void screen_free(Screen *screen) {
        vterm_free(screen->terminal);
        modes_free(screen->modes);
        free(screen);
}

static bool is_excess_argument(Screen *screen, char byte) {
        if (byte == '\033') {
                screen->position = AFTER_ESCAPE;
                screen->separators = 0;
        } else if (screen->position == AFTER_ESCAPE && byte >= ' ') {
                screen->position = byte == '[' ? IN_ARGUMENTS : IN_TEXT;
        } else if (screen->position == IN_ARGUMENTS && byte >= '0' && byte <= ';') {
                screen->separators += byte > '9' && screen->separators <= SEPARATORS_MAX;
                return screen->separators > SEPARATORS_MAX;
        } else if (byte >= '@') {
                screen->position = IN_TEXT;
        }
        return false;
}

void screen_feed(Screen *screen, const char *data, size_t size) {
        scoped_free char *safe = xcalloc(size, 1);
        size_t used = 0;
        for (size_t i = 0; i < size; i++)
                if (!is_excess_argument(screen, data[i]))
                        safe[used++] = data[i];
        modes_feed(screen->modes, safe, used);
        vterm_input_write(screen->terminal, safe, used);
}

void screen_resize(Screen *screen, unsigned rows, unsigned cols) {
        int old_rows, old_cols;
        vterm_get_size(screen->terminal, &old_rows, &old_cols);
        if (old_rows == side(rows) && old_cols == side(cols))
                return;
        vterm_set_size(screen->terminal, side(rows), side(cols));
        modes_resized(screen->modes);
}

/* `base` is 30 for the foreground and 40 for the background. */
static char *color_append(char *end, const VTermColor *color, int base) {
        if (color->type & VTERM_COLOR_DEFAULT_MASK)
                return end;
        if (VTERM_COLOR_IS_RGB(color))
                return end +
                       sprintf(end, ";%d;2;%d;%d;%d", base + 8, color->rgb.red, color->rgb.green, color->rgb.blue);
        int index = color->indexed.idx;
        if (index < 16)
                return end + sprintf(end, ";%d", index < 8 ? base + index : base + 60 + index - 8);
        return end + sprintf(end, ";%d;5;%d", base + 8, index);
}

static Style cell_style(const VTermScreenCell *cell) {
        const VTermScreenCellAttrs *is = &cell->attrs;
        Style style;
        char *end = style.text + sprintf(style.text, "\033[0%s%s%s%s%s%s", is->bold ? ";1" : "", is->italic ? ";3" : "",
                                         is->underline ? ";4" : "", is->blink ? ";5" : "", is->reverse ? ";7" : "",
                                         is->strike ? ";9" : "");
        end = color_append(color_append(end, &cell->fg, 30), &cell->bg, 40);
        memcpy(end, "m", sizeof("m"));
        return style;
}

static VTermValue pen_value(const VTermState *state, VTermAttr attribute) {
        VTermValue value = { 0 };
        vterm_state_get_penattr(state, attribute, &value);
        return value;
}

static Style pen_style(const VTermState *state) {
        return cell_style(&(VTermScreenCell){
                .attrs.bold = pen_value(state, VTERM_ATTR_BOLD).boolean,
                .attrs.italic = pen_value(state, VTERM_ATTR_ITALIC).boolean,
                .attrs.underline = pen_value(state, VTERM_ATTR_UNDERLINE).number,
                .attrs.blink = pen_value(state, VTERM_ATTR_BLINK).boolean,
                .attrs.reverse = pen_value(state, VTERM_ATTR_REVERSE).boolean,
                .attrs.strike = pen_value(state, VTERM_ATTR_STRIKE).boolean,
                .fg = pen_value(state, VTERM_ATTR_FOREGROUND).color,
                .bg = pen_value(state, VTERM_ATTR_BACKGROUND).color,
        });
}

/* Anything that could act as a control becomes a space. */
static void character_paint(uint32_t character, struct evbuffer *out) {
        if (character < ' ' || (character >= 0x7f && character < 0xa0) || character > 0x10ffff)
                character = ' ';
        static const uint8_t lead[] = { 0, 0x00, 0xc0, 0xe0, 0xf0 };
        size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
        uint8_t bytes[4];
        for (size_t i = length - 1; i > 0; i--, character >>= 6)
                bytes[i] = 0x80 | (character & 0x3f);
        bytes[0] = (uint8_t)(lead[length] | character);
        evbuffer_add(out, bytes, length);
}

static void row_paint(const Screen *screen, int row, int cols, Style *current, struct evbuffer *out) {
        bool placed = false;
        VTermScreenCell cell;
        for (int col = 0; col < cols; col += MAX(cell.width, 1)) {
                vterm_screen_get_cell(screen->cells, (VTermPos){ row, col }, &cell);
                Style style = cell_style(&cell);
                if (!cell.chars[0] && streq(style.text, PLAIN)) {
                        placed = false;
                        continue;
                }
                if (!placed)
                        evbuffer_add_printf(out, "\033[%d;%dH", row + 1, col + 1);
                placed = true;
                if (!streq(style.text, current->text))
                        evbuffer_add_printf(out, "%s", style.text);
                *current = style;

                character_paint(cell.chars[0], out);
                for (size_t i = 1; i < VTERM_MAX_CHARS_PER_CELL && cell.chars[i - 1] && cell.chars[i]; i++)
                        character_paint(cell.chars[i], out);
        }
}

void screen_paint(Screen *screen, struct evbuffer *out) {
        int rows, cols;
        vterm_get_size(screen->terminal, &rows, &cols);
        modes_write_screen(screen->modes, out);
        evbuffer_add_printf(out, PLAIN "\033[H\033[2J");
        Style current = { PLAIN };
        for (int row = 0; row < rows; row++)
                row_paint(screen, row, cols, &current, out);

        VTermState *state = vterm_obtain_state(screen->terminal);
        VTermPos cursor;
        vterm_state_get_cursorpos(state, &cursor);
        int origin = modes_write_rest(screen->modes, out);
        evbuffer_add_printf(out, "\033[%d;%dH%s", MAX(cursor.row - origin, 0) + 1, cursor.col + 1,
                            pen_style(state).text);
}
