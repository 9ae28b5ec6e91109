/* Which sequences a guest may send to the user's terminal. It may draw, choose input modes, and ask questions whose
 * answers it cannot word. It may not reach the clipboard, files, printers or windows, or change how the terminal
 * parses what follows. */
#include <string.h>

#include "client/filter.h"
#include "proto/limits.h"

#define DIGITS "0123456789"
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" DIGITS "+/="
#define NUMBERS_MAX 128
#define NUMBER_DIGITS_MAX 5
#define NUMBER_MAX 65535 /* beyond it, a terminal might wrap around to a number that is refused here */
#define TITLE_BYTES_MAX LIMIT_TERMINAL_TITLE_BYTES

typedef struct Control {
        unsigned numbers[NUMBERS_MAX];
        size_t n_numbers;
        char name[5]; /* prefix, intermediates and final: "?$p" */
} Control;

static bool passes_query(Filter *filter) {
        filter->modes |= filter->allow_queries ? MODE_QUERIED : 0;
        return filter->allow_queries;
}

bool filter_passes_escape(Filter *filter, const char *sequence) {
        /* Character sets, but not ESC % or ESC SP, which leave UTF-8 and ask for 8-bit replies. */
        if (strlen(sequence) == 2)
                return strchr("()*+#", sequence[0]);
        filter->painted |= streq(sequence, "c");
        return strlen(sequence) == 1 && strchr("6789=>DEHMNOcgno", sequence[0]);
}

static bool control_parse(const char *text, Control *control) {
        size_t n_name = 0;
        *control = (Control){ .n_numbers = 1 };
        if (strchr("<=>?", *text))
                control->name[n_name++] = *text++;

        for (; *text && strchr(DIGITS ":;", *text); text++) {
                unsigned *number = &control->numbers[control->n_numbers - 1];
                if (*text <= '9')
                        *number = *number * 10 + (unsigned)(*text - '0');
                else if (++control->n_numbers > NUMBERS_MAX)
                        return false;
                if (*number > NUMBER_MAX)
                        return false;
        }
        for (; *text; text++) {
                if ((*text >= '0' && *text < '@') || n_name + 1 == sizeof(control->name))
                        return false;
                control->name[n_name++] = *text;
        }
        return true;
}

static bool passes_private_modes(Filter *filter, const Control *control) {
        bool alternate = false;
        for (size_t i = 0; i < control->n_numbers; i++)
                switch (control->numbers[i]) {
                case 2:    /* VT52, and */
                case 38:   /* Tektronix: other grammars */
                case 46:   /* logging to a file */
                case 5522: /* clipboard events */
                case 7727: /* three other encodings of keys, in which Ctrl-] would not be seen */
                case 7728:
                case 9001:
                        return false;
                case 47:
                case 1047:
                case 1049:
                        alternate = true;
                        break;
                default:
                        break;
                }

        if (alternate && streq(control->name, "?h"))
                filter->modes |= MODE_ALTERNATE_SCREEN;
        if (alternate && streq(control->name, "?l"))
                filter->modes &= ~(unsigned)MODE_ALTERNATE_SCREEN;
        return true;
}

static bool passes_window_operation(Filter *filter, unsigned operation) {
        bool asks_size = operation == 14 || operation == 16 || operation == 18;
        bool stacks_title = operation == 22 || operation == 23;
        return asks_size ? passes_query(filter) : stacks_title;
}

bool filter_passes_control(Filter *filter, const char *sequence) {
        static const char *const drawing[] = { "@",  "A",  "B",  "C",  "D",   "E",  "F",  "G",  "H",  "I",  "J",
                                               "K",  "L",  "M",  "P",  "S",   "T",  "X",  "Z",  "`",  "a",  "b",
                                               "d",  "e",  "f",  "g",  "h",   "l",  "m",  "r",  "s",  "u",  "?J",
                                               "?K", " @", " A", "!p", "\"q", "#{", "#}", "$x", "$z", "<u", NULL };
        static const char *const queries[] = { "c", ">c", "=c", "n", "?n", "$p", "?$p", ">q", "?u", "?m", NULL };
        static const char *const private_modes[] = { "?h", "?l", "?s", "?r", NULL };
        static const struct {
                const char *name;
                TerminalModes mode;
        } tracked[] = {
                { ">u", MODE_KITTY_KEYS }, { "=u", MODE_KITTY_KEYS },   { ">m", MODE_OTHER_KEYS },
                { ">n", MODE_OTHER_KEYS }, { " q", MODE_CURSOR_SHAPE },
        };

        Control control;
        if (!control_parse(sequence, &control))
                return false;
        if (strv_contains(queries, control.name))
                return passes_query(filter);
        if (strv_contains(private_modes, control.name))
                return passes_private_modes(filter, &control);
        if (streq(control.name, "t"))
                return passes_window_operation(filter, control.numbers[0]);
        for (size_t i = 0; i < N_ELEMENTS(tracked); i++)
                if (streq(tracked[i].name, control.name)) {
                        filter->modes |= tracked[i].mode;
                        return true;
                }

        /* Mode 2 locks the keyboard, and with it Ctrl-]. */
        for (size_t i = 0; i < control.n_numbers && streq(control.name, "h"); i++)
                if (control.numbers[i] == 2)
                        return false;
        filter->painted |= streq(control.name, "H") || streq(control.name, "f") || streq(control.name, "J");
        return strv_contains(drawing, control.name);
}

static bool consists_of(const char *text, const char *allowed) {
        return strspn(text, allowed) == strlen(text);
}

/* "SELECTIONS;BASE64". A read has "?" in place of the data. */
static bool is_clipboard_write(const char *argument) {
        const char *end = argument + strspn(argument, "cpqs01234567");
        return *end == ';' && consists_of(end + 1, BASE64);
}

/* "PARAMETERS;URL". A click on another scheme would open a file or a program of the host. */
static bool passes_hyperlink(Filter *filter, const char *argument) {
        const char *url = strchr(argument, ';');
        if (!url || !(streq(url, ";") || starts_with(url, ";https://") || starts_with(url, ";http://")))
                return false;
        filter->modes |= MODE_HYPERLINK;
        return true;
}

bool filter_passes_command(Filter *filter, const char *sequence) {
        size_t digits = strspn(sequence, DIGITS);
        if (digits == 0 || digits > NUMBER_DIGITS_MAX || sequence[digits] != ';')
                return false;

        const char *argument = sequence + digits + 1;
        switch (strtoul(sequence, NULL, 10)) {
        case 0: /* titles, which cannot be read back */
        case 1:
        case 2:
                return strlen(argument) <= TITLE_BYTES_MAX;
        case 4: /* Colours may be asked for. Setting them could hide parts of the menu. */
                return streq(argument + strspn(argument, DIGITS), ";?") && passes_query(filter);
        case 10:
        case 11:
        case 12:
                return streq(argument, "?") && passes_query(filter);
        case 8:
                return passes_hyperlink(filter, argument);
        case 52:
                return filter->allow_clipboard && is_clipboard_write(argument);
        case 133: /* marks around a shell's prompt */
                return *argument && strchr("ABCD", *argument) && consists_of(argument + 1, DIGITS ";");
        default:
                return false;
        }
}
