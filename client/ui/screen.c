#include "client/ui/screen.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "client/filter.h"

#define MARK_PASTES "\033[?2004h"
#define CUT_MARK "..."

static SCREEN *screen;
static attr_t styles[STYLE_COUNT];
static bool has_terminal;
static Area cursor; /* without columns while it is hidden */

static void choose_styles(void) {
        static const struct {
                attr_t attributes;
                short colour;
        } looks[STYLE_COUNT] = {
                [STYLE_FAINT] = { A_DIM },
                [STYLE_BOLD] = { A_BOLD },
                [STYLE_GOOD] = { A_NORMAL, COLOR_GREEN },
                [STYLE_WARNING] = { A_BOLD, COLOR_YELLOW },
                [STYLE_BAD] = { A_BOLD, COLOR_RED },
                [STYLE_TITLE] = { A_BOLD, COLOR_CYAN },
                [STYLE_SELECTED] = { A_REVERSE },
        };
        const char *refused = getenv("NO_COLOR");
        bool coloured = !(refused && *refused) && has_colors() && start_color() == OK && use_default_colors() == OK;
        for (int style = 0; style < STYLE_COUNT; style++) {
                styles[style] = looks[style].attributes;
                if (coloured && looks[style].colour && init_pair((short)style, looks[style].colour, -1) == OK)
                        styles[style] |= COLOR_PAIR(style);
        }
}

/* So that a signal which ends or suspends sbxctl undoes them. */
static void declare_modes(void) {
        terminal_set_modes(MODE_TOUCHED | MODE_ALTERNATE_SCREEN);
        terminal_write(MARK_PASTES);
        has_terminal = true;
}

int screen_open(Error *error) {
        setlocale(LC_CTYPE, "");
        int r = terminal_make_raw(error);
        if (r < 0)
                return r;

        screen = newterm(NULL, stdout, stdin);
        if (!screen || !tigetstr("cup")) {
                screen_close();
                terminal_restore();
                return error_set(error, ENOTSUP, "Set TERM to one that it does, such as xterm-256color.",
                                 "this host does not know how to draw on the terminal '%s'",
                                 getenv("TERM") ? getenv("TERM") : "");
        }
        raw();
        typeahead(-1); /* else waiting keys would leave a question half drawn */
        choose_styles();
        declare_modes();
        return 0;
}

void screen_close(void) {
        if (!screen)
                return;
        if (!isendwin() && !has_terminal)
                endwin();
        screen_leave();
        delscreen(ptr_move(&screen));
}

void screen_leave(void) {
        if (!has_terminal)
                return;
        endwin();
        terminal_set_modes(MODE_TOUCHED);
        terminal_restore();
        has_terminal = false;
}

int screen_enter(Error *error) {
        int r = terminal_make_raw(error);
        if (r < 0)
                return r;
        tcflush(STDIN_FILENO, TCIFLUSH);
        declare_modes();
        return 0;
}

void screen_forget(void) {
        if (!has_terminal)
                return;
        endwin();
        declare_modes();
}

Area screen_begin(void) {
        TerminalSize size = terminal_size();
        if (is_term_resized(size.rows, size.cols)) {
                resize_term(size.rows, size.cols);
                clearok(curscr, true);
        }
        erase();
        cursor = (Area){ 0 };
        return (Area){ 0, 0, LINES, COLS };
}

void screen_show(void) {
        move(cursor.top, cursor.left);
        refresh();
        curs_set(cursor.cols > 0);
}

void screen_ring(void) {
        beep();
}

void screen_cursor(Area area) {
        cursor = area;
}

Area area_row(Area area, int row) {
        return (Area){ area.top + row, area.left, 1, area.cols };
}

Area area_from(Area area, int column) {
        column = MIN(MAX(column, 0), area.cols);
        return (Area){ area.top, area.left + column, area.rows, area.cols - column };
}

static Area put(Area area, Style style, const char *shown) {
        int width = shown_width(shown);
        bool cut = width > area.cols;
        scoped_free char *part =
                xasprintf("%.*s%s", (int)shown_fit(shown, area.cols - (cut ? (int)strlen(CUT_MARK) : 0)), shown,
                          cut ? CUT_MARK : "");
        attrset(styles[style]);
        mvaddnstr(area.top, area.left, part, (int)shown_fit(part, area.cols));
        return area_from(area, width);
}

Area screen_print(Area area, Style style, const char *format, ...) {
        scoped_free char *text = NULL;
        va_list arguments;
        va_start(arguments, format);
        if (vasprintf(&text, format, arguments) < 0)
                abort();
        va_end(arguments);
        scoped_free char *shown = shown_copy(text);
        return put(area, style, shown);
}

void screen_print_right(Area area, Style style, const char *text) {
        scoped_free char *shown = shown_copy(text);
        put(area_from(area, area.cols - shown_width(shown)), style, shown);
}

void screen_line(Area area, const Line *line) {
        put(put(area, STYLE_FAINT, line->lead), line->style, line->text);
}

void screen_page(Area area, const Page *page, size_t first) {
        for (int row = 0; row < area.rows && first + (size_t)row < page->count; row++)
                screen_line(area_row(area, row), &page->lines[first + (size_t)row]);
}

void screen_fill(Area area, Style style) {
        attrset(styles[style]);
        mvhline(area.top, area.left, ' ' | styles[style], area.cols);
}

void screen_rule(Area area, const char *title) {
        attrset(styles[STYLE_FAINT]);
        mvhline(area.top, area.left, ACS_HLINE, area.cols);
        if (*title)
                screen_print(area_from(area, 1), STYLE_TITLE, " %s ", title);
}

void screen_divider(Area area) {
        attrset(styles[STYLE_FAINT]);
        mvvline(area.top, area.left, ACS_VLINE, area.rows);
        mvaddch(area.top, area.left, ACS_TTEE);
        mvaddch(area.top + area.rows - 1, area.left, ACS_BTEE);
}

void screen_keys(Area area, const char *keys) {
        while (*keys) {
                int key = (int)strcspn(keys, ":"), entry = (int)strcspn(keys, "|");
                if (entry + 1 > area.cols)
                        return;
                area = screen_print(area, STYLE_TITLE, " %.*s", key, keys);
                area = screen_print(area, STYLE_PLAIN, " %.*s", entry - key - 1, keys + key + 1);
                area = area_from(area, 1);
                keys += entry + (keys[entry] == '|');
        }
}
