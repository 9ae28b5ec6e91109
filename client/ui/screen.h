/* The terminal, through ncurses. Places count from 0, and what does not fit is cut. There is one for the process. */
#pragma once

#include "client/terminal.h"
#include "client/ui/page.h"

typedef struct Area {
        int top, left, rows, cols;
} Area;

/* Call terminal_guard() first: ncurses then leaves the signals alone. */
int screen_open(Error *error);
void screen_close(void);
/* Gives the terminal back as it was found, and takes it again. */
void screen_leave(void);
int screen_enter(Error *error);
/* For when something else may have drawn on it. */
void screen_forget(void);

/* Begins an empty picture of the terminal's present size. screen_show() sends what has changed. */
Area screen_begin(void);
void screen_show(void);
void screen_ring(void);

Area area_row(Area area, int row);
Area area_from(Area area, int column);

/* These draw on an area's first row. The first two escape their text, and return the rest of that row. */
Area screen_print(Area area, Style style, const char *format, ...) PRINTF_LIKE(3, 4);
void screen_print_right(Area area, Style style, const char *text);
void screen_line(Area area, const Line *line);
void screen_fill(Area area, Style style);
void screen_rule(Area area, const char *title);
void screen_cursor(Area area);
/* "Enter:attach|q:quit", as far as whole entries fit. */
void screen_keys(Area area, const char *keys);

/* Down an area's first column, from one rule to another. */
void screen_divider(Area area);
/* As many lines from `first` on as the area has rows. */
void screen_page(Area area, const Page *page, size_t first);
