/* Each *_read() moves the cursor past what it has read, and gives NULL or false at a fault. */
#include "client/mcp/toml.h"

#include <event2/buffer.h>
#include <string.h>

#include "proto/limits.h"

#define BARE_KEY "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define HEX_DIGITS "0123456789abcdefABCDEF"

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

static bool take(const char **at, const char *word) {
        *at += strspn(*at, " \t");
        if (!starts_with(*at, word))
                return false;
        *at += strlen(word);
        return true;
}

static void lines_skip(const char **at) {
        while (*(*at += strspn(*at, " \t\r\n")) == '#')
                *at += strcspn(*at, "\n");
}

static bool character_read(const char **at, size_t digits, struct evbuffer *text) {
        char hex[9] = "";
        if (strspn(*at, HEX_DIGITS) < digits)
                return false;
        unsigned long c = strtoul(memcpy(hex, *at, digits), NULL, 16);
        *at += digits;

        static const uint8_t leads[] = { 0x00, 0xc0, 0xe0, 0xf0 };
        int more = (c > 0x7f) + (c > 0x7ff) + (c > 0xffff);
        evbuffer_add(text, &(uint8_t){ (uint8_t)(leads[more] | c >> 6 * more) }, 1);
        while (more-- > 0)
                evbuffer_add(text, &(uint8_t){ 0x80 | (c >> 6 * more & 0x3f) }, 1);
        return c > 0 && c <= 0x10ffff;
}

/* The cursor is just after the backslash. */
static bool escape_read(const char **at, bool multiline, struct evbuffer *text) {
        static const char names[] = "btnfre\"\\", meanings[] = "\b\t\n\f\r\033\"\\";
        if (multiline && (*at)[strspn(*at, " \t\r")] == '\n') {
                *at += strspn(*at, " \t\r\n");
                return true;
        }
        char name = **at;
        if (!name)
                return false;
        ++*at;
        if (strchr(names, name))
                return evbuffer_add(text, meanings + (strchr(names, name) - names), 1) == 0;
        return strchr("xuU", name) && character_read(at, name == 'x' ? 2 : name == 'u' ? 4 : 8, text);
}

static json_t *string_read(const char **at) {
        const char quote[] = { **at, '\0' };
        size_t quotes = strspn(*at, quote) >= 3 ? 3 : 1;
        *at += quotes;
        if (quotes == 3)
                *at += starts_with(*at, "\r\n") ? 2 : **at == '\n';

        scoped(evbuffer_free) struct evbuffer *text = must(evbuffer_new());
        /* Up to two quotes before the closing three belong to the text. */
        for (size_t run; (run = strspn(*at, quote)) < quotes || (quotes == 3 && run > 3);) {
                if (!**at || (**at == '\n' && quotes == 1) || run > 5)
                        return NULL;
                char c = *(*at)++;
                if (c != '\\' || *quote == '\'')
                        evbuffer_add(text, &c, 1);
                else if (!escape_read(at, quotes == 3, text))
                        return NULL;
        }
        *at += quotes;
        evbuffer_add(text, "", 1);
        return json_string((char *)evbuffer_pullup(text, -1));
}

static json_t *word_read(const char **at, size_t length) {
        *at += length;
        return length > 0 ? json_stringn(*at - length, length) : NULL;
}

/* Reads a dotted key, and gives the table that its last part is in. That is borrowed, and made if need be. */
static json_t *key_read(const char **at, json_t *table, unsigned *depth, json_t **last) {
        while (json_is_object(table) && ++*depth <= LIMIT_SETTINGS_DEPTH) {
                *at += strspn(*at, " \t");
                json_auto_t *part =
                        **at == '"' || **at == '\'' ? string_read(at) : word_read(at, strspn(*at, BARE_KEY));
                if (!part)
                        break;
                if (!take(at, ".")) {
                        *last = ptr_move(&part);
                        return table;
                }
                if (!json_object_get(table, json_string_value(part)))
                        json_object_set_new(table, json_string_value(part), json_object());
                table = json_object_get(table, json_string_value(part));
                if (json_is_array(table))
                        table = json_array_get(table, json_array_size(table) - 1);
        }
        return NULL;
}

static json_t *value_read(const char **at, unsigned depth);

static bool pair_read(const char **at, json_t *table, unsigned depth) {
        json_auto_t *key = NULL;
        table = key_read(at, table, &depth, &key);
        return table && take(at, "=") && !json_object_get(table, json_string_value(key)) &&
               json_object_set_new(table, json_string_value(key), value_read(at, depth)) == 0;
}

/* An array or an inline table, after its opening bracket. */
static json_t *items_read(const char **at, const char *closing, unsigned depth) {
        json_auto_t *items = *closing == ']' ? json_array() : json_object();
        do {
                lines_skip(at);
                if (starts_with(*at, closing))
                        break;
                if (json_is_object(items) ? !pair_read(at, items, depth)
                                          : json_array_append_new(items, value_read(at, depth + 1)) < 0)
                        return NULL;
                lines_skip(at);
        } while (take(at, ","));
        return take(at, closing) ? ptr_move(&items) : NULL;
}

static json_t *value_read(const char **at, unsigned depth) {
        if (depth > LIMIT_SETTINGS_DEPTH)
                return NULL;
        if (take(at, "[") || take(at, "{"))
                return items_read(at, (*at)[-1] == '[' ? "]" : "}", depth);
        if (**at == '"' || **at == '\'')
                return string_read(at);
        if (take(at, "true"))
                return json_true();
        if (take(at, "false"))
                return json_false();

        size_t length = strchr("+-0123456789in", **at) ? strspn(*at, BARE_KEY "+:. ") : 0;
        while (length > 0 && (*at)[length - 1] == ' ')
                length--;
        return word_read(at, length);
}

/* After the opening bracket. Gives the table that the following pairs go into, borrowed. */
static json_t *header_read(const char **at, json_t *document, unsigned *depth) {
        bool listed = take(at, "[");
        json_auto_t *key = NULL;
        json_t *parent = key_read(at, document, depth, &key);
        if (!parent || !take(at, listed ? "]]" : "]"))
                return NULL;

        if (!json_object_get(parent, json_string_value(key)))
                json_object_set_new(parent, json_string_value(key), listed ? json_array() : json_object());
        json_t *found = json_object_get(parent, json_string_value(key));
        if (listed)
                return json_array_append_new(found, json_object()) == 0
                               ? json_array_get(found, json_array_size(found) - 1)
                               : NULL;
        return json_is_object(found) ? found : NULL;
}

int toml_parse(const char *text, json_t **out, Error *error) {
        json_auto_t *document = json_object();
        json_t *table = document;
        const char *at = text;
        unsigned depth = 0;
        for (lines_skip(&at); *at; lines_skip(&at)) {
                if (take(&at, "[")) {
                        depth = 0;
                        table = header_read(&at, document, &depth);
                } else if (!pair_read(&at, table, depth)) {
                        table = NULL;
                }
                if (table && strchr("#\r\n", at[strspn(at, " \t")]))
                        continue;

                unsigned line = 1;
                for (; text < at; text++)
                        line += *text == '\n';
                return error_set(error, EINVAL, NULL, "line %u is not valid TOML", line);
        }
        *out = ptr_move(&document);
        return 0;
}
