#include "client/ui/field.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/portable.h"

#define WHITE_SPACE " \t\r\n"

static void replace_text(Field *field, char *text) {
        if (field->text)
                memory_wipe(field->text, strlen(field->text));
        free(field->text);
        field->text = text;
}

void field_clear(Field *field) {
        replace_text(field, NULL);
        free(field->title);
        free(field->note);
        json_decref(field->choices);
}

void field_set_text(Field *field, const char *text) {
        replace_text(field, xstrdup(text));
        field->cursor = strlen(text);
        field->overflowed = false;
}

char *field_value(const Field *field) {
        const char *start = field->text + strspn(field->text, WHITE_SPACE);
        size_t size = strlen(start);
        while (size > 0 && strchr(WHITE_SPACE, start[size - 1]))
                size--;
        return must(strndup(start, size));
}

static bool is_inside_character(const Field *field, size_t at) {
        return ((uint8_t)field->text[at] & 0xc0) == 0x80;
}

static size_t before_cursor(const Field *field) {
        size_t at = field->cursor;
        while (at > 0 && is_inside_character(field, --at))
                continue;
        return at;
}

static size_t after_cursor(const Field *field) {
        size_t at = field->cursor;
        while (field->text[at] && is_inside_character(field, ++at))
                continue;
        return at;
}

static void replace(Field *field, size_t from, size_t to, const char *inserted) {
        if (strlen(field->text) - (to - from) + strlen(inserted) > LIMIT_DASHBOARD_FIELD_BYTES) {
                field->overflowed = true;
                return;
        }
        replace_text(field, xasprintf("%.*s%s%s", (int)from, field->text, inserted, field->text + to));
        field->cursor = from + strlen(inserted);
        field->ticked |= *inserted != '\0';
        field->overflowed &= *field->text != '\0';
        field->touched = true;
}

static bool edit(Field *field, Press press) {
        switch (press.kind) {
        case PRESS_TEXT:
        case PRESS_PASTED:
                replace(field, field->cursor, field->cursor, press.text);
                return true;
        case PRESS_BACKSPACE:
                replace(field, before_cursor(field), field->cursor, "");
                return true;
        case PRESS_DELETE:
                replace(field, field->cursor, after_cursor(field), "");
                return true;
        case PRESS_ERASE_LINE:
                replace(field, 0, strlen(field->text), "");
                return true;
        case PRESS_LEFT:
        case PRESS_RIGHT:
                field->cursor = (press.kind == PRESS_LEFT ? before_cursor : after_cursor)(field);
                return true;
        case PRESS_HOME:
        case PRESS_END:
                field->cursor = press.kind == PRESS_HOME ? 0 : strlen(field->text);
                return true;
        default:
                return false;
        }
}

static bool choose(Field *field, Press press) {
        size_t count = json_array_size(field->choices), at = 0;
        if (press.kind != PRESS_LEFT && press.kind != PRESS_RIGHT && press_letter(press) != ' ')
                return false;
        while (at < count && !streq(json_string_value(json_array_get(field->choices, at)), field->text))
                at++;
        at += press.kind == PRESS_LEFT ? count - 1 : 1;
        field_set_text(field, json_string_value(json_array_get(field->choices, at < count ? at : at - count)));
        field->touched = true;
        return true;
}

bool field_press(Field *field, Press press) {
        if (field->choices)
                return choose(field, press);
        if ((field->flags & FIELD_BOX) && press_letter(press) == ' ') {
                field->ticked = !field->ticked;
                field->touched = true;
                return true;
        }
        return (field->flags & FIELD_TEXT) && edit(field, press);
}
