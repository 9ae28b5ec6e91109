/* What sbxctl prints and asks. Any string may hold a guest's words, so every function here escapes all it is given. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* One line: a message on standard error, or a result on standard output. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);
void print_line(const char *format, ...) PRINTF_LIKE(1, 2);
void say_error(const Error *error);
void print_json(const json_t *value, bool one_line);

/* A member as text, or "" if it is none. */
const char *text_of(const json_t *object, const char *key);
const char *text_or_dash(const json_t *object, const char *key);
char *texts_join(const json_t *texts, const char *separator);
bool texts_contain(const json_t *texts, const char *text);
const char *access_words(bool writable);
/* As one word of a shell command that the user may copy. */
char *shell_quote(const char *text);
/* A session's command, as one line. */
char *session_command_text(const json_t *session);
/* The length in bytes of the longest start of `escaped` that surely fits in `columns`. */
size_t text_fit(const char *escaped, size_t columns);

/* A table is a JSON array of rows. Each row's cells end with NULL. */
void table_add(json_t *table, ...) __attribute__((sentinel));
void table_print(const json_t *table, const char *indent, bool has_heading);

/* Whether there is a person to ask. */
bool user_is_present(void);
/* Reads one line of standard input. An empty one gives `by_default`; the end of input is no. */
bool ask(bool by_default, const char *format, ...) PRINTF_LIKE(2, 3);
/* At a terminal, with a single key: Enter or y for yes, n or Escape for no. */
bool ask_key(const char *format, ...) PRINTF_LIKE(1, 2);
