#include "proto/text.h"

#include <stdio.h>
#include <string.h>

#include "proto/limits.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

size_t utf8_decode(const char *text, size_t size, uint32_t *character) {
        static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
        const uint8_t *bytes = (const uint8_t *)text;
        if (size == 0)
                return 0;

        size_t length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xc0 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
        if (length == 0 || length > size || bytes[0] > 0xf4)
                return 0;

        uint32_t value = length == 1 ? bytes[0] : bytes[0] & (0xffU >> (length + 1));
        for (size_t i = 1; i < length; i++) {
                if ((bytes[i] & 0xc0) != 0x80)
                        return 0;
                value = value << 6 | (bytes[i] & 0x3f);
        }
        if (value < smallest[length] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
                return 0;
        *character = value;
        return length;
}

static size_t utf8_valid_prefix(const char *text, size_t size) {
        size_t done = 0, length;
        uint32_t character;
        while ((length = utf8_decode(text + done, size - done, &character)) > 0)
                done += length;
        return done;
}

bool text_is_utf8(const char *text) {
        size_t size = strlen(text);
        return utf8_valid_prefix(text, size) == size;
}

void text_make_utf8(char *text) {
        size_t size = strlen(text), done = 0;
        while ((done += utf8_valid_prefix(text + done, size - done)) < size)
                text[done] = '?';
}

static bool character_deceives(uint32_t character) {
        static const uint32_t ranges[][2] = {
                { 0x00, 0x1f },     { 0x7f, 0x9f },     { 0xad, 0xad },     { 0x34f, 0x34f },   { 0x61c, 0x61c },
                { 0x115f, 0x1160 }, { 0x180e, 0x180e }, { 0x200b, 0x200f }, { 0x2028, 0x202e }, { 0x2060, 0x206f },
                { 0x3164, 0x3164 }, { 0xfeff, 0xfeff }, { 0xffa0, 0xffa0 }, { 0xfff9, 0xfffb }, { 0xe0000, 0xe0fff },
        };
        for (size_t i = 0; i < N_ELEMENTS(ranges); i++)
                if (character >= ranges[i][0] && character <= ranges[i][1])
                        return true;
        return false;
}

static size_t escape_character(uint32_t character, char *out, size_t room) {
        static const char plain[] = "\n\r\t\\", letters[] = "nrt\\";
        const char *known = character < 0x80 ? strchr(plain, (int)character) : NULL;
        if (known)
                return (size_t)snprintf(out, room, "\\%c", letters[known - plain]);
        return (size_t)snprintf(out, room,
                                character < 0x80      ? "\\x%02x"
                                : character < 0x10000 ? "\\u%04x"
                                                      : "\\U%08x",
                                character);
}

char *text_escape(const char *text) {
        size_t size = text ? strlen(text) : 0, room = 4 * size + 1, used = 0;
        char *out = xcalloc(room, 1);

        for (size_t done = 0; done < size;) {
                uint32_t character;
                size_t length = utf8_decode(text + done, size - done, &character);
                if (length == 0) {
                        used += (size_t)snprintf(out + used, room - used, "\\x%02x", (uint8_t)text[done]);
                        length = 1;
                } else if (character == '\\' || character_deceives(character)) {
                        used += escape_character(character, out + used, room - used);
                } else {
                        memcpy(out + used, text + done, length);
                        used += length;
                }
                done += length;
        }
        return out;
}

char *guest_text_escape(GuestText text) {
        return text_escape(text.untrusted);
}

bool name_is_valid(const char *name) {
        size_t length = strlen(name);
        return length > 0 && length <= LIMIT_NAME_BYTES && strchr(ALPHANUMERIC, name[0]) &&
               strspn(name, ALPHANUMERIC "._-") == length;
}

bool env_name_is_valid(const char *name) {
        size_t length = strlen(name);
        return length > 0 && length <= LIMIT_ENV_NAME_BYTES && !strchr("0123456789", name[0]) &&
               strspn(name, ALPHANUMERIC "_") == length;
}

#define SUGGEST_MAX 64

static size_t edit_distance(const char *a, const char *b) {
        size_t length = strlen(b), row[SUGGEST_MAX + 1];
        if (length > SUGGEST_MAX || strlen(a) > SUGGEST_MAX)
                return SIZE_MAX;

        for (size_t j = 0; j <= length; j++)
                row[j] = j;
        for (; *a; a++) {
                size_t diagonal = row[0]++;
                for (size_t j = 1; j <= length; j++) {
                        size_t replaced = diagonal + (*a != b[j - 1]);
                        diagonal = row[j];
                        row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
                }
        }
        return row[length];
}

const char *text_suggest(const char *word, const char *const *candidates) {
        const char *best = NULL;
        size_t best_distance = MIN(strlen(word) / 3 + 2, 4);
        for (; *candidates; candidates++) {
                size_t distance = edit_distance(word, *candidates);
                if (distance < best_distance) {
                        best = *candidates;
                        best_distance = distance;
                }
        }
        return best;
}
