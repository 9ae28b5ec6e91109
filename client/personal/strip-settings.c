/* Drops entries from JSON and TOML. Debian has no C library for TOML, and whole statements can be dropped without
 * reading their values, so a scanner does. */
#include <stdio.h>
#include <string.h>

#include "client/personal/encoding.h"
#include "client/personal/strip.h"
#include "proto/portable.h"

#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define WHITE_SPACE " \t\r\n"

/* How the host signs in and reaches the network. In a guest these would set the placeholder aside. */
/* clang-format off */
static const char *const host_keys[] = {
        "apikeyhelper", "awsauthrefresh", "awscredentialexport", "otelheadershelper", "forceloginmethod",
        "forceloginorguuid", "forcedloginmethod", "forcedchatgptworkspaceid", "cliauthcredentialsstore",
        "preferredauthmethod", "selectedauthtype", "auth", "proxy", "httpproxy", "httpsproxy", "allproxy",
        "nodeextracacerts", "sslcertfile", NULL,
};
/* clang-format on */

static bool note(json_t *removed, const char *label, size_t length) {
        scoped_free char *text = must(strndup(label, length));
        json_object_set_new(removed, text, json_true());
        return true;
}

static bool holds_token(const char *text, json_t *removed) {
        scoped_free char *stripped = strip_text(text, TEXT_PROSE, removed);
        return !streq(stripped, text);
}

/* `text` is its value if that is a string, and else NULL. */
static bool key_is_dropped(const char *key, size_t length, const char *text, json_t *removed) {
        scoped_free char *folded = folded_copy(key, length);
        if (name_is_mcp(key, length))
                return note(removed, "MCP servers", SIZE_MAX);
        bool literal = text && !value_is_reference(text, strlen(text));
        bool secret = literal && (name_is_secret(key, length) || ends_with(folded, "headers"));
        return (secret || strv_contains(host_keys, folded)) && note(removed, key, length);
}

/* Returns whether the value itself must go. jansson has bounded the depth. */
static bool value_strip(json_t *value, json_t *removed) {
        for (size_t i = json_array_size(value); i-- > 0;)
                if (value_strip(json_array_get(value, i), removed))
                        json_array_remove(value, i);

        const char *key;
        json_t *member;
        void *next;
        json_object_foreach_safe(value, next, key, member)
                if (holds_token(key, removed) || key_is_dropped(key, strlen(key), json_string_value(member), removed) ||
                    value_strip(member, removed))
                        json_object_del(value, key);
        return json_is_string(value) && holds_token(json_string_value(value), removed);
}

/* Just after the string that opens at `text` with `quote`, or NULL if it does not end. */
static const char *string_end(const char *text, const char *quote) {
        size_t size = strlen(quote);
        for (text += size; *text && (size > 1 || *text != '\n'); text++) {
                if (*quote == '"' && *text == '\\' && text[1])
                        text++;
                else if (starts_with(text, quote))
                        return text + (size > 1 ? strspn(text, quote) : 1);
        }
        return NULL;
}

void json_make_plain(char *text) {
        char *comma = NULL;
        while (text && *text) {
                const char *close = starts_with(text, "/*") ? strstr(text + 2, "*/") : NULL;
                size_t comment = close ? (size_t)(close + 2 - text) : starts_with(text, "//") ? strcspn(text, "\n") : 0;
                for (size_t i = 0; i < comment; i++)
                        text[i] = text[i] == '\n' ? '\n' : ' ';
                if (comma && (*text == '}' || *text == ']'))
                        *comma = ' ';
                if (!strchr(WHITE_SPACE, *text))
                        comma = *text == ',' ? text : NULL;
                if (!comment && starts_with(text, "/*"))
                        return;
                text = *text == '"' ? (char *)string_end(text, "\"") : text + 1;
        }
}

int strip_json(const char *text, char **stripped, json_t *removed, Error *error) {
        scoped_free char *plain = xstrdup(skip_byte_order_mark(text));
        json_make_plain(plain);
        json_error_t fault;
        json_auto_t *settings = plain[strspn(plain, WHITE_SPACE)] ? json_loads(plain, 0, &fault) : json_object();
        /* jansson's own words would quote the file. */
        if (!settings)
                return error_set(error, EINVAL, NULL, "line %d is not valid JSON", fault.line);

        value_strip(settings, removed);
        scoped_free char *dumped = must(json_dumps(settings, JSON_INDENT(2) | JSON_REAL_PRECISION(15)));
        *stripped = xasprintf("%s\n", dumped);
        return 0;
}

/* A table's header, or a key with its value, up to the end of its last line. */
typedef struct Statement {
        const char *end;
        bool header, dropped;
} Statement;

static const char *toml_string_end(const char *text) {
        const char *triple = *text == '"' ? "\"\"\"" : "'''";
        return string_end(text, starts_with(text, triple) ? triple : triple + 2);
}

/* A word is a key if '=' or '.' follows, which finds the keys of inline tables too. */
static bool word_is_dropped(const char *word, const char *end, bool header, json_t *removed) {
        const char *next = end + strspn(end, " \t"), *value = *next == '=' ? next + 1 + strspn(next + 1, " \t") : "";
        size_t quote = *word == '"' || *word == '\'';
        scoped_free char *text = must(strndup(word + quote, (size_t)(end - word) - 2 * quote));
        if (holds_token(text, removed))
                return true;
        const char *value_end = *value == '"' || *value == '\'' ? toml_string_end(value) : NULL;
        scoped_free char *string = value_end ? must(strndup(value + 1, (size_t)(value_end - value) - 2)) : NULL;
        return (header || *next == '=' || *next == '.') && key_is_dropped(text, strlen(text), string, removed);
}

static bool statement_read(const char *text, Statement *statement, json_t *removed) {
        *statement = (Statement){ .header = text[strspn(text, " \t")] == '[' };
        long depth = 0;
        while (*text && (*text != '\n' || depth > 0)) {
                const char *end = *text == '"' || *text == '\'' ? toml_string_end(text) : text + strspn(text, BARE_KEY);
                if (!end)
                        return false;
                if (end > text)
                        statement->dropped |= word_is_dropped(text, end, statement->header, removed);
                depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
                text = end > text ? end : *text == '#' ? text + strcspn(text, "\n") : text + 1;
        }
        statement->end = text + (*text == '\n');
        return depth == 0;
}

static unsigned line_of(const char *text, const char *place) {
        unsigned line = 1;
        for (; text < place; text++)
                line += *text == '\n';
        return line;
}

int strip_toml(const char *text, char **stripped, json_t *removed, Error *error) {
        scoped_free char *kept = xcalloc(strlen(text) + 1, 1);
        json_auto_t *unsaid = json_object();
        char *end = kept;
        bool table_dropped = false;
        Statement statement;
        for (const char *at = skip_byte_order_mark(text); *at; at = statement.end) {
                const char *first = at + strspn(at, " \t");
                if (!statement_read(at, &statement, table_dropped && *first != '[' ? unsaid : removed))
                        return error_set(error, EINVAL, NULL, "line %u is not valid TOML", line_of(text, at));
                if (statement.header)
                        table_dropped = statement.dropped;
                /* A comment often holds yesterday's key or server. */
                if (!table_dropped && !statement.dropped && *first != '#')
                        end = memory_append(end, at, (size_t)(statement.end - at));
        }
        *stripped = strip_text(kept, TEXT_PROSE, removed);
        return 0;
}
