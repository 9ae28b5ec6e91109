/* Checking text, and making it safe to show. */
#pragma once

#include "proto/util.h"

/* Words that a guest chose. The wrapper keeps them out of printf by accident. */
typedef struct GuestText {
        const char *untrusted;
} GuestText;

/* Decodes one character and returns its length in bytes, or 0 if the bytes are not valid UTF-8. */
size_t utf8_decode(const char *text, size_t size, uint32_t *character);
bool text_is_utf8(const char *text);
/* Replaces each byte that is not valid UTF-8 with '?'. */
void text_make_utf8(char *text);

/* A copy that cannot act on a terminal or disguise itself: controls, direction marks, invisible characters, invalid
 * bytes and the backslash become \n, \x1b, \u202e and the like. NULL gives "". */
char *text_escape(const char *text);
char *guest_text_escape(GuestText text);

/* Letters, digits, '.', '_' and '-', starting with a letter or digit, at most LIMIT_NAME_BYTES. */
bool name_is_valid(const char *name);
bool env_name_is_valid(const char *name);

/* The candidate that `word` is probably a misspelling of, or NULL. The list ends with NULL. */
const char *text_suggest(const char *word, const char *const *candidates);
