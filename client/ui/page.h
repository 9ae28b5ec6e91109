/* Text made ready for the screen: escaped, and broken into lines of a known width. Nothing here draws. */
#pragma once

#include "proto/util.h"

typedef enum Style {
        STYLE_PLAIN,
        STYLE_FAINT,
        STYLE_BOLD,
        STYLE_GOOD,
        STYLE_WARNING,
        STYLE_BAD,
        STYLE_TITLE,
        STYLE_SELECTED,
        STYLE_COUNT,
} Style;

typedef struct Line {
        char *lead; /* a heading or a margin, in our own words */
        char *text;
        Style style; /* of the text */
} Line;

/* Zeroed but for `width`, it is ready. */
typedef struct Page {
        int width;
        Line *lines;
        size_t count;
} Page;

void page_clear(Page *page);
#define scoped_page __attribute__((cleanup(page_clear))) Page

/* Escapes the text, and breaks it after spaces where it can. Further lines are indented beyond `lead`. */
void page_add(Page *page, Style style, const char *lead, const char *format, ...) PRINTF_LIKE(4, 5);
/* The same, for a line that say() has escaped already. */
void page_add_said(Page *page, Style style, const char *said);
/* Every line starts with a margin, so that no padding lets a guest's words pass for ours. */
void page_quote(Page *page, Style style, const char *text);
void page_skip_line(Page *page);
/* Moves the lines of `more` to the end of `page`. */
void page_take(Page *page, Page *more);

/* text_escape(), and also of what the locale cannot show or would pile onto one cell. */
char *shown_copy(const char *text);
/* These take such a copy. shown_fit() gives the bytes of its longest start that fits in `columns`. */
int shown_width(const char *shown);
size_t shown_fit(const char *shown, int columns);

/* Shares `room` lines among sections that each want some: the small ones get all, and the others equal parts. */
void lines_share(const size_t *wanted, size_t *given, size_t count, size_t room);
