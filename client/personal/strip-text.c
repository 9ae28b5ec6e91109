/* Finds tokens in any text: by their shape, by the name that they are assigned to, and inside URLs. */
#include <stdio.h>
#include <string.h>

#include "client/personal/encoding.h"
#include "client/personal/strip.h"
#include "proto/portable.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define WORD UPPER LOWER DIGITS "_-"
#define BLANK " \t"
#define UNQUOTED_END " \t\r\n;,&\"'`)"
#define RANDOM_MIN 16 /* characters after a token's prefix */
#define PROSE_SECRET_MIN 12
#define JUDGED_BYTES 200 /* of a value, so that no file takes quadratic time */

/* clang-format off */
static const char *const token_prefixes[] = {
        "sk-", "sk_live_", "sk_test_", "rk_live_", "ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-",
        "gldt-", "glrt-", "npm_", "pypi-", "hf_", "AIza", "AKIA", "ASIA", "GOCSPX-", "xoxb-", "xoxp-", "xoxa-", "xapp-",
        "xai-", "gsk_", "pplx-", "dckr_pat_", "dop_v1_", "lin_api_", "ntn_", "sntrys_", "ATATT", "AGE-SECRET-KEY-",
        NULL,
};
/* clang-format on */
/* These go on after a dot: JWTs, and the tokens of Google, Vault and SendGrid. */
static const char *const dotted_prefixes[] = { "eyJ", "ya29.", "hvs.", "SG.", NULL };
static const char *const schemes[] = { "Bearer ", "bearer ", "Basic ", "basic ", "token ", NULL };

typedef struct Span {
        const char *start;
        size_t length; /* 0: nothing */
} Span;

static bool span_has(Span span, const char *characters) {
        for (; *characters; characters++)
                if (memchr(span.start, *characters, span.length))
                        return true;
        return false;
}

/* The start of `text`, for as long as its characters are `inside` the set or outside it. */
static Span span_to_judge(const char *text, const char *set, bool inside) {
        size_t length = 0;
        while (length < JUDGED_BYTES && text[length] && (strchr(set, text[length]) != NULL) == inside)
                length++;
        return (Span){ text, length };
}

static size_t prefix_length(const char *text, const char *const *prefixes) {
        for (; *prefixes; prefixes++)
                if (**prefixes == *text && starts_with(text, *prefixes))
                        return strlen(*prefixes);
        return 0;
}

static Span shaped_token(const char *word) {
        size_t dotted = prefix_length(word, dotted_prefixes), prefix = dotted + prefix_length(word, token_prefixes);
        if (prefix == 0)
                return (Span){ 0 };
        const char *set = dotted ? WORD "." : WORD;
        Span rest = span_to_judge(word + prefix, set, true);
        bool random = span_has(rest, DIGITS) || (span_has(rest, UPPER) && (span_has(rest, LOWER) || *word == 'A'));
        return (Span){ word, rest.length >= RANDOM_MIN && random ? prefix + strspn(rest.start, set) : 0 };
}

bool value_is_reference(const char *value, size_t length) {
        static const char *const openings[] = { "${", "$(", "`",      "{{",           "{env:", "{file:",
                                                "~/", "./", "$HOME/", STRIPPED_VALUE, NULL };
        Span span = { value, length };
        bool variable = *value == '$' && !strchr(DIGITS, value[1]) &&
                        span_to_judge(value + 1, UPPER DIGITS "_", true).length + 1 >= length;
        return length == 0 || variable || prefix_length(value, openings) ||
               (*value == '<' && value[length - 1] == '>') || (*value == '/' && !span_has(span, "+=" UPPER));
}

static bool is_secret_value(Span value, bool quoted, TextKind kind) {
        static const char *const switches[] = {
                "true", "false", "yes", "no", "on", "off", "null", "nil", "0", "1", NULL
        };
        if (value_is_reference(value.start, value.length) ||
            (!quoted && (span_has(value, "([") || strchr("${", *value.start))))
                return false;
        if (kind == TEXT_PROSE)
                return value.length >= PROSE_SECRET_MIN && span_has(value, DIGITS) && !span_has(value, BLANK);
        scoped_free char *folded = folded_copy(value.start, value.length);
        return !strv_contains(switches, folded);
}

static Span value_at(const char *text, TextKind kind) {
        bool quoted = *text == '"' || *text == '\'';
        const char *ends = !quoted ? UNQUOTED_END : *text == '"' ? "\"\n" : "'\n";
        text += quoted;
        text += prefix_length(text, schemes);
        return (Span){ text,
                       is_secret_value(span_to_judge(text, ends, false), quoted, kind) ? strcspn(text, ends) : 0 };
}

/* NAME=value, "name": "value", and `setenv NAME value`. */
static Span assigned_secret(Span name, TextKind kind) {
        const char *after = name.start + name.length;
        after += strspn(after, "\"']");
        size_t blanks = strspn(after, BLANK), signs = strspn(after + blanks, ":=>");
        const char *sign = after + blanks;
        bool assigns = signs == 1 ? *sign != '>' : signs == 2 && sign[0] != sign[1];
        bool spaced =
                signs == 0 && blanks > 0 && kind == TEXT_SETTINGS && !span_has(name, LOWER) && span_has(name, "_");
        if (!(assigns || spaced) || !name_is_secret(name.start, name.length))
                return (Span){ 0 };
        return value_at(sign + signs + strspn(sign + signs, BLANK), kind);
}

static Span url_password(const char *after_scheme) {
        if (!starts_with(after_scheme, "://"))
                return (Span){ 0 };
        const char *authority = after_scheme + strlen("://");
        const char *at = memory_find_last(authority, '@', strcspn(authority, "/\"'" BLANK "\n"));
        const char *colon = at ? memchr(authority, ':', (size_t)(at - authority)) : NULL;
        Span password = { colon ? colon + 1 : authority, at ? (size_t)(at - (colon ? colon + 1 : authority)) : 0 };
        /* A user alone is a secret only if it looks like one. */
        bool secret = colon ? !value_is_reference(password.start, password.length)
                            : is_secret_value(password, true, TEXT_PROSE);
        return secret ? password : (Span){ 0 };
}

static Span secret_at(Span word, TextKind kind, json_t *removed) {
        const char *label = "a token";
        Span secret = shaped_token(word.start);
        if (!secret.length && (starts_with(word.start, "Bearer ") || starts_with(word.start, "bearer ")))
                secret = value_at(word.start, TEXT_PROSE);
        if (!secret.length) {
                label = "a password in a URL";
                secret = url_password(word.start + word.length);
        }
        if (secret.length)
                json_object_set_new(removed, label, json_true());
        else if ((secret = assigned_secret(word, kind)).length) {
                scoped_free char *name = must(strndup(word.start, word.length));
                json_object_set_new(removed, name, json_true());
        }
        return secret;
}

char *strip_text(const char *text, TextKind kind, json_t *removed) {
        char *stripped;
        size_t size;
        FILE *out = must(open_memstream(&stripped, &size));
        const char *unwritten = text;
        while (*(text += strcspn(text, UPPER LOWER DIGITS "_"))) {
                Span word = { text, strspn(text, WORD) }, secret = secret_at(word, kind, removed);
                text += word.length;
                if (!secret.length)
                        continue;
                fprintf(out, "%.*s" STRIPPED_VALUE, (int)(secret.start - unwritten), unwritten);
                unwritten = text = secret.start + secret.length;
        }
        fputs(unwritten, out);
        fclose(out);
        return stripped;
}

char *strip_yaml_servers(const char *text, bool only_front_matter, json_t *removed) {
        char *stripped = xcalloc(strlen(text) + 1, 1), *end = stripped;
        bool inside = !only_front_matter || starts_with(skip_byte_order_mark(text), "---"), dropping = false;
        for (const char *line = text; *line;) {
                size_t length = strcspn(line, "\n"), key = strspn(line, WORD);
                length += line[length] == '\n';
                bool ruler = starts_with(line, "---");
                if (ruler && only_front_matter && line != text)
                        inside = false;
                if (ruler || !strchr(" \t\r\n#-", *line))
                        dropping = inside && line[key] == ':' && name_is_mcp(line, key);
                if (dropping)
                        json_object_set_new(removed, "MCP servers", json_true());
                else
                        end = memory_append(end, line, length);
                line += length;
        }
        return stripped;
}

bool bytes_hold_private_key(const char *bytes, size_t size) {
        static const char *const marks[] = { "PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PuTTY-User-Key-File-" };
        for (size_t i = 0; i < N_ELEMENTS(marks); i++)
                if (memmem(bytes, size, marks[i], strlen(marks[i])))
                        return true;
        return false;
}

bool bytes_hold_token(const char *bytes, size_t size) {
        /* Without the NULs, UTF-16 reads as text too. */
        scoped_free char *text = xcalloc(size + 1, 1);
        char *end = text;
        bool wide = size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
        for (size_t i = 0; i < size; i++)
                if (bytes[i] || !wide)
                        *end++ = bytes[i] ? bytes[i] : '\n';
        json_auto_t *found = json_object();
        free(strip_text(text, wide ? TEXT_SETTINGS : TEXT_PROSE, found));
        return json_object_size(found) > 0;
}
