#include "client/print.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <termios.h>
#include <unistd.h>

#include "proto/schema.h"

#define TABLE_COLUMNS_MAX 12
#define BOLD "\033[1m"
#define RED "\033[1;31m"
#define PLAIN "\033[m"

static const char *colour(int fd, const char *sequence) {
        const char *refused = getenv("NO_COLOR"), *term = getenv("TERM");
        return isatty(fd) && !(refused && *refused) && term && !streq(term, "dumb") ? sequence : "";
}

static PRINTF_LIKE(3, 0) void put_escaped(FILE *stream, const char *end, const char *format, va_list arguments) {
        scoped_free char *raw = NULL;
        if (vasprintf(&raw, format, arguments) < 0)
                abort();
        scoped_free char *escaped = text_escape(raw);
        fprintf(stream, "%s%s", escaped, end);
}

void say(const char *format, ...) {
        va_list arguments;
        va_start(arguments, format);
        fflush(stdout);
        put_escaped(stderr, "\n", format, arguments);
        va_end(arguments);
}

void print_line(const char *format, ...) {
        va_list arguments;
        va_start(arguments, format);
        put_escaped(stdout, "\n", format, arguments);
        va_end(arguments);
}

void say_error(const Error *error) {
        fflush(stdout);
        fprintf(stderr, "%ssbxctl:%s ", colour(STDERR_FILENO, RED), colour(STDERR_FILENO, PLAIN));
        say("%s", error->message);
        if (error->hint[0])
                say("%s", error->hint);
        if (error->code == EPERM && !strstr(error->hint, "--force") && !strstr(error->hint, "--lan"))
                say("Add --force if you mean it.");
}

void print_json(const json_t *value, bool one_line) {
        json_dumpf(value, stdout, JSON_ENSURE_ASCII | (one_line ? JSON_COMPACT : JSON_INDENT(2)));
        putchar('\n');
}

const char *text_of(const json_t *object, const char *key) {
        const char *text = json_get_string(object, key);
        return text ? text : "";
}

const char *text_or_dash(const json_t *object, const char *key) {
        const char *text = text_of(object, key);
        return *text ? text : "-";
}

char *texts_join(const json_t *texts, const char *separator) {
        char *line = xstrdup("");
        size_t i;
        json_t *text;
        json_array_foreach(texts, i, text) {
                scoped_free char *before = line;
                line = xasprintf("%s%s%s", before, i ? separator : "",
                                 json_is_string(text) ? json_string_value(text) : "");
        }
        return line;
}

bool texts_contain(const json_t *texts, const char *text) {
        for (size_t i = 0; i < json_array_size(texts); i++)
                if (streq(json_string_value(json_array_get(texts, i)), text))
                        return true;
        return false;
}

const char *access_words(bool writable) {
        return writable ? "read-write" : "read-only";
}

char *shell_quote(const char *text) {
        static const char harmless[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
        if (*text && strspn(text, harmless) == strlen(text))
                return xstrdup(text);

        /* No backslash, which would be doubled when it is shown. */
        static const char quote[] = "'\"'\"'";
        char *quoted = xcalloc(strlen(text) * strlen(quote) + 3, 1), *end = quoted;
        *end++ = '\'';
        for (; *text; text++)
                if (*text == '\'')
                        end = stpcpy(end, quote);
                else
                        *end++ = *text;
        *end = '\'';
        return quoted;
}

char *session_command_text(const json_t *session) {
        char *line = NULL;
        size_t i;
        json_t *word;
        json_array_foreach(json_object_get(session, "command"), i, word) {
                scoped_free char *before = line;
                scoped_free char *quoted = shell_quote(json_is_string(word) ? json_string_value(word) : "");
                line = before ? xasprintf("%s %s", before, quoted) : ptr_move(&quoted);
        }
        return line ? line : xstrdup("login shell");
}

static bool continues_character(char byte) {
        return ((uint8_t)byte & 0xc0) == 0x80;
}

size_t text_fit(const char *escaped, size_t columns) {
        size_t size = 0;
        for (size_t used = 0; escaped[size]; size++) {
                /* Terminals disagree on which characters are wide, so any beyond ASCII counts as such. */
                used += continues_character(escaped[size]) ? 0 : (uint8_t)escaped[size] < 0x80 ? 1 : 2;
                if (used > columns)
                        break;
        }
        return size;
}

static size_t count_characters(const char *text) {
        size_t count = 0;
        for (; *text; text++)
                count += !continues_character(*text);
        return count;
}

void table_add(json_t *table, ...) {
        json_t *row = json_array();
        va_list cells;
        va_start(cells, table);
        for (const char *cell; json_array_size(row) < TABLE_COLUMNS_MAX && (cell = va_arg(cells, const char *));) {
                scoped_free char *escaped = text_escape(cell);
                json_array_append_new(row, json_string(escaped));
        }
        va_end(cells);
        json_array_append_new(table, row);
}

static void print_row(const json_t *row, const size_t *widths) {
        size_t column, gap = 0;
        json_t *cell;
        json_array_foreach(row, column, cell) {
                const char *text = json_string_value(cell);
                if (*text) {
                        printf("%*s%s", (int)gap, "", text);
                        gap = 0;
                }
                gap += widths[column] - count_characters(text) + 2;
        }
}

void table_print(const json_t *table, const char *indent, bool has_heading) {
        size_t widths[TABLE_COLUMNS_MAX] = { 0 }, i, column;
        json_t *row, *cell;
        json_array_foreach(table, i, row)
                json_array_foreach(row, column, cell)
                        widths[column] = MAX(widths[column], count_characters(json_string_value(cell)));

        json_array_foreach(table, i, row) {
                bool heading = has_heading && i == 0;
                printf("%s%s", indent, heading ? colour(STDOUT_FILENO, BOLD) : "");
                print_row(row, widths);
                printf("%s\n", heading ? colour(STDOUT_FILENO, PLAIN) : "");
        }
}

bool user_is_present(void) {
        return isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
}

/* Byte by byte, since what follows the line is not ours. */
static bool read_line(char *line, size_t room) {
        size_t used = 0;
        char byte = 0;
        while (read(STDIN_FILENO, &byte, 1) == 1 && byte != '\n' && used + 1 < room)
                line[used++] = byte;
        line[used] = '\0';
        return used > 0 || byte == '\n';
}

bool ask(bool by_default, const char *format, ...) {
        /* What was typed before the question is no answer to it. */
        tcflush(STDIN_FILENO, TCIFLUSH);
        va_list arguments;
        va_start(arguments, format);
        put_escaped(stderr, by_default ? " [Y/n] " : " [y/N] ", format, arguments);
        va_end(arguments);

        char line[256];
        bool answered = read_line(line, sizeof(line));
        if (!answered || !isatty(STDIN_FILENO))
                fputc('\n', stderr);
        return answered && (line[0] ? strcasecmp(line, "y") == 0 || strcasecmp(line, "yes") == 0 : by_default);
}

/* The first key that means something. The end of input is a no. */
static char read_answer(void) {
        char key;
        while (read(STDIN_FILENO, &key, 1) == 1)
                if (key && strchr("\r\nyYnN\033\003\004", key))
                        return key;
        return 'n';
}

bool ask_key(const char *format, ...) {
        struct termios before, keys;
        if (tcgetattr(STDIN_FILENO, &before) < 0)
                return false;
        /* Ctrl-C is read as a key, so that the settings are back before it ends this process. */
        keys = before;
        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO | ISIG);
        keys.c_cc[VMIN] = 1;
        keys.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &keys);

        va_list arguments;
        va_start(arguments, format);
        put_escaped(stderr, " [Y/n] ", format, arguments);
        va_end(arguments);
        char key = read_answer();
        bool yes = strchr("\r\nyY", key);

        tcsetattr(STDIN_FILENO, TCSAFLUSH, &before);
        fputs(key == '\003' ? "\n" : yes ? "yes\n" : "no\n", stderr);
        if (key == '\003')
                raise(SIGINT);
        return yes;
}
