#include "client/ui/page.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "proto/portable.h"
#include "proto/text.h"

#define MARGIN "  | "
#define HANGING_INDENT 2
#define MARKS_PER_CELL 2
#define ESCAPE_BYTES_MAX 10 /* \U0010ffff */

/* The columns of the first character, or -1. Sets *length to its bytes. */
static int first_character(const char *text, uint32_t *character, size_t *length) {
        *length = utf8_decode(text, strnlen(text, 4), character);
        if (*length > 0)
                return wcwidth((wchar_t)*character);
        *length = 1;
        *character = (uint8_t)*text;
        return -1;
}

static char *escape_unshowable(const char *text) {
        char *shown = xcalloc(strlen(text) + 1, ESCAPE_BYTES_MAX), *end = shown;
        size_t length;
        for (int marks = MARKS_PER_CELL; *text; text += length) {
                uint32_t character;
                int width = first_character(text, &character, &length);
                marks = width == 0 ? marks + 1 : 0;
                if (width < 0 || marks > MARKS_PER_CELL)
                        end += snprintf(end, ESCAPE_BYTES_MAX + 1, character > 0xffff ? "\\U%08x" : "\\u%04x",
                                        character);
                else
                        end = memory_append(end, text, length);
        }
        return shown;
}

char *shown_copy(const char *text) {
        scoped_free char *escaped = text_escape(text);
        return escape_unshowable(escaped);
}

static size_t measure(const char *shown, int columns, int *used) {
        size_t size = 0, length;
        for (*used = 0; shown[size]; size += length) {
                uint32_t character;
                int width = first_character(shown + size, &character, &length);
                if (MAX(width, 0) > columns - *used)
                        break;
                *used += MAX(width, 0);
        }
        return size;
}

int shown_width(const char *shown) {
        int used;
        measure(shown, INT32_MAX, &used);
        return used;
}

size_t shown_fit(const char *shown, int columns) {
        int used;
        return measure(shown, columns, &used);
}

void page_clear(Page *page) {
        for (size_t i = 0; i < page->count; i++) {
                free(page->lines[i].lead);
                free(page->lines[i].text);
        }
        free(page->lines);
        *page = (Page){ .width = page->width };
}

/* Appends what fits of `shown`, and returns the rest. */
static const char *add_line(Page *page, Style style, const char *lead, const char *shown, bool at_spaces) {
        size_t size = shown_fit(shown, MAX(page->width - (int)strlen(lead), 2));
        const char *space = at_spaces && shown[size] && shown[size] != ' ' ? memory_find_last(shown, ' ', size) : NULL;
        if (space && space > shown + size / 3)
                size = (size_t)(space - shown);

        page->lines = xreallocarray(page->lines, page->count + 1, sizeof(Line));
        page->lines[page->count++] = (Line){ xstrdup(lead), must(strndup(shown, size)), style };
        return shown + size + (at_spaces && shown[size] == ' ');
}

static void add_wrapped(Page *page, Style style, const char *lead, const char *shown) {
        scoped_free char *indent = xasprintf("%*s", *lead ? (int)strlen(lead) + HANGING_INDENT : 0, "");
        for (shown = add_line(page, style, lead, shown, true); *shown;)
                shown = add_line(page, style, indent, shown, true);
}

void page_add(Page *page, Style style, const char *lead, const char *format, ...) {
        scoped_free char *raw = NULL;
        va_list arguments;
        va_start(arguments, format);
        if (vasprintf(&raw, format, arguments) < 0)
                abort();
        va_end(arguments);
        scoped_free char *shown = shown_copy(raw);
        add_wrapped(page, style, lead, shown);
}

void page_add_said(Page *page, Style style, const char *said) {
        scoped_free char *shown = escape_unshowable(said);
        add_wrapped(page, style, "", shown);
}

void page_quote(Page *page, Style style, const char *text) {
        scoped_free char *shown = shown_copy(text);
        for (const char *rest = shown; *rest;)
                rest = add_line(page, style, MARGIN, rest, false);
}

void page_skip_line(Page *page) {
        add_line(page, STYLE_PLAIN, "", "", false);
}

void page_take(Page *page, Page *more) {
        page->lines = xreallocarray(page->lines, page->count + more->count + 1, sizeof(Line));
        for (size_t i = 0; i < more->count; i++)
                page->lines[page->count++] = more->lines[i];
        more->count = 0;
        page_clear(more);
}

void lines_share(const size_t *wanted, size_t *given, size_t count, size_t room) {
        memset(given, 0, count * sizeof(*given));
        for (size_t before = room + 1; room > 0 && room < before;) {
                before = room;
                for (size_t i = 0; i < count && room > 0; i++)
                        if (given[i] < wanted[i]) {
                                given[i]++;
                                room--;
                        }
        }
}
