#include "daemon/gate/credentials/narrow.h"

#include <string.h>

#include "daemon/gate/credentials/uri.h"
#include "proto/rule.h"
#include "proto/schema.h"

/* Decoded, these two would gain a meaning. Control characters are refused first, so the stand-ins are free. */
#define ESCAPED_SLASH '\1'
#define ESCAPED_STAR '\2'

#define AMBIGUOUS "The host has rules for methods and paths, so send the request in its plain form."

/* Names are folded. */
static const char *const method_fields[] = { "xhttpmethodoverride", "xhttpmethod", "xmethodoverride", NULL };
static const char *const method_keys[] = { "httpmethod", "xhttpmethodoverride", "xhttpmethod", "xmethodoverride",
                                           NULL };
static const char *const path_fields[] = {
        "xoriginalurl", "xoriginaluri", "xrewriteurl", "xforwardeduri", "xforwardedprefix", "xenvoyoriginalpath", NULL,
};

/* Unicode normalisation or a Windows code page turns these into a dot, a slash or a backslash. */
static bool is_lookalike(uint32_t character) {
        static const uint32_t lookalikes[] = { 0x2024, 0x2025, 0x2044, 0x2215, 0x2216, 0xfe30,
                                               0xfe52, 0xfe68, 0xff0e, 0xff0f, 0xff3c };
        for (size_t i = 0; i < N_ELEMENTS(lookalikes); i++)
                if (character == lookalikes[i])
                        return true;
        return false;
}

static const char *characters_fault(const char *path, size_t size) {
        for (size_t i = 0, length; i < size; i += length) {
                uint32_t character;
                length = utf8_decode(path + i, size - i, &character);
                if (length == 0 || character < ' ' || character == 0x7f)
                        return "a control character or invalid UTF-8";
                if (character < 0x80 ? strchr("\\;?#", (int)character) != NULL : is_lookalike(character))
                        return "a character that some servers take for a separator";
                if (uri_escape_value(path + i) >= 0)
                        return "a doubly encoded character";
        }
        return NULL;
}

/* Judged on the decoded path, where an escaped slash separates too. */
static const char *path_fault(const char *sent, size_t sent_size) {
        for (size_t i = 0; i < sent_size; i++)
                if (sent[i] == '%' && uri_escape_value(sent + i) < 0)
                        return "a malformed escape";

        size_t size;
        scoped_free char *path = uri_decode(sent, sent_size, &size);
        const char *fault = characters_fault(path, size);
        if (fault)
                return fault;
        if (strstr(path, "//"))
                return "a doubled slash";
        for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
                size_t length = strcspn(slash + 1, "/");
                if (length > 0 && strspn(slash + 1, ". ") == length)
                        return "a dot segment";
        }
        return NULL;
}

/* One spelling for paths and patterns alike. */
static char *path_canonical(const char *text, size_t size, bool pattern) {
        char *canonical = xcalloc(size + 1, 1), *end = canonical;
        for (size_t i = 0; i < size; i++) {
                int byte = uri_escape_value(text + i);
                if (byte <= ESCAPED_STAR) {
                        *end++ = text[i] == '*' && !pattern ? ESCAPED_STAR : text[i];
                } else {
                        *end++ = byte == '/' ? ESCAPED_SLASH : byte == '*' ? ESCAPED_STAR : (char)byte;
                        i += 2;
                }
        }
        return canonical;
}

/* '*' is any text. Each piece between stars is taken at its first place, so no path makes this backtrack. */
static bool glob_matches(const char *pattern, const char *path) {
        size_t length = strcspn(pattern, "*");
        if (pattern[length] == '\0')
                return streq(pattern, path);
        if (strncmp(pattern, path, length) != 0)
                return false;

        const char *end = path + strlen(path);
        for (;;) {
                path += length;
                pattern += length + 1;
                length = strcspn(pattern, "*");
                if (pattern[length] == '\0')
                        return ends_with(path, pattern);
                path = memmem(path, (size_t)(end - path), pattern, length);
                if (!path)
                        return false;
        }
}

static bool has_field(const Head *request, const char *const *names) {
        for (size_t i = 0; i < request->n_fields; i++) {
                scoped_free char *name = name_fold(request->fields[i].name);
                if (strv_contains(names, name))
                        return true;
        }
        return false;
}

static bool overrides_method(const Head *request) {
        QueryPair pair;
        for (const char *query = uri_query(request->path); query_next(&query, "&;", &pair);) {
                scoped_free char *name = uri_decode(pair.name, pair.name_size, NULL);
                scoped_free char *folded = name_fold(name);
                /* "_method" is an override, and a plain "method" an ordinary parameter. */
                if (strv_contains(method_keys, folded) || (streq(folded, "method") && strlen(name) > strlen(folded)))
                        return true;
        }
        return has_field(request, method_fields);
}

/* AWS names an operation in a header or in the query, and S3 deletes many objects with POST /?delete. */
static bool names_deletion(const Head *request) {
        QueryPair pair;
        for (const char *query = uri_query(request->path); query_next(&query, "&", &pair);) {
                scoped_free char *name = query_name_fold(&pair), *value = uri_decode(pair.value, pair.value_size, NULL);
                if ((streq(name, "delete") && streq(request->method, "POST")) ||
                    (streq(name, "action") && starts_with(value, "Delete")))
                        return true;
        }
        const char *target = head_get(request, "x-amz-target");
        return target && strstr(target, ".Delete");
}

const char *narrow_destruction(const Head *request) {
        if (strcasecmp(request->method, "DELETE") == 0)
                return "";
        if (overrides_method(request))
                return " (it names another method)";
        return names_deletion(request) ? " (it names a deletion)" : NULL;
}

static bool methods_have(const json_t *methods, const char *method) {
        for (size_t i = 0; i < json_array_size(methods); i++)
                if (streq(json_string_value(json_array_get(methods, i)), method))
                        return true;
        return false;
}

static bool paths_have(const json_t *paths, const char *path) {
        for (size_t i = 0; i < json_array_size(paths); i++) {
                const char *text = json_string_value(json_array_get(paths, i));
                scoped_free char *pattern = text ? path_canonical(text, strlen(text), true) : NULL;
                if (pattern && glob_matches(pattern, path))
                        return true;
        }
        return false;
}

typedef struct Reading {
        const char *method;
        char *path;
        const char *method_fault, *path_fault;
} Reading;

/* A fault counts only against a rule that depends on that part of the request. */
static bool rule_covers(const json_t *rule, const Reading *reading, const char **fault) {
        const json_t *methods = json_object_get(rule, "methods"), *paths = json_object_get(rule, "paths");
        bool by_method = json_array_size(methods) > 0, by_path = json_array_size(paths) > 0;
        if (by_path && reading->path_fault)
                *fault = reading->path_fault;
        else if ((by_path && !paths_have(paths, reading->path)) ||
                 (by_method && !methods_have(methods, reading->method)))
                return false;
        else if (by_method && reading->method_fault)
                *fault = reading->method_fault;
        else
                return true;
        return false;
}

int narrow_check(const json_t *rules, const char *host, uint16_t port, const Head *request, Error *error) {
        if (!rules_judge(rules, host, port).narrowed)
                return 0;

        size_t size = strcspn(request->path, "?");
        scoped_free char *path = path_canonical(request->path, size, false);
        Reading reading = {
                .method = request->method,
                .path = path,
                .method_fault = overrides_method(request) ? "a method override" : NULL,
                .path_fault = has_field(request, path_fields) ? "a path override" : path_fault(request->path, size),
        };

        const char *fault = NULL;
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                if (rule_is_narrowed(rule) && rule_matches(rule, host, port) && rule_covers(rule, &reading, &fault))
                        return 0;
        }
        if (fault)
                return error_set(error, EINVAL, AMBIGUOUS, "the request has %s", fault);
        return error_set(error, EACCES,
                         "`sbx-agent status` shows the rules, and the command by which the user can allow it.",
                         "no rule for %s allows this method and path", host);
}
