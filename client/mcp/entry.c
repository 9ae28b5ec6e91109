#include "client/mcp/entry.h"

#include <string.h>

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"
#define BY_HAND_HINT "Add it with `sbxctl mcp add`."

bool word_is_relative_path(const char *word) {
        return streq(word, ".") || streq(word, "..") || starts_with(word, "./") || starts_with(word, "../");
}

static json_t *either(const json_t *entry, const char *key, const char *other) {
        json_t *value = json_object_get(entry, key);
        return value ? value : json_object_get(entry, other);
}

const char *entry_why_left_out(const json_t *entry) {
        const json_t *command = json_object_get(entry, "command");
        const char *program = json_string_value(json_is_array(command) ? json_array_get(command, 0) : command);
        if (json_is_false(json_object_get(entry, "enabled")) || json_get_bool(entry, "disabled"))
                return "it is turned off";
        return program && (streq(program, "sbx-agent") || ends_with(program, "/sbx-agent")) ? "it is the gateway itself"
                                                                                            : NULL;
}

bool entry_picks_tools(const json_t *entry) {
        return json_is_array(either(entry, "enabled_tools", "includeTools"));
}

/* Gives `fallback`, unless that is NULL, for one that is not set or is empty. */
static int variable_get(const char *name, const char *fallback, const char **value, Error *error) {
        const char *found = name ? getenv(name) : NULL;
        *value = fallback && (!found || !*found) ? fallback : found;
        if (!*value || !text_is_utf8(*value))
                return error_set(error, ENOENT, "Export it, and import again.",
                                 "it needs the variable %s, which is not set", name ? name : "");
        return 0;
}

/* The length of the reference at `text`, or 0. *inside is what names the variable. */
static size_t reference_at(const char *text, Dialect dialect, char **inside) {
        const char *opening = dialect == DIALECT_OPENCODE ? "{env:" : "${";
        const char *closing = dialect != DIALECT_CODEX && starts_with(text, opening) ? strchr(text, '}') : NULL;
        if (closing) {
                *inside = must(strndup(text + strlen(opening), (size_t)(closing - text) - strlen(opening)));
                return (size_t)(closing + 1 - text);
        }
        /* Gemini CLI leaves alone what names no variable. */
        scoped_free char *name = dialect == DIALECT_GEMINI && *text == '$'
                                         ? must(strndup(text + 1, strspn(text + 1, NAME_CHARACTERS)))
                                         : NULL;
        if (!name || !getenv(name))
                return 0;
        *inside = ptr_move(&name);
        return 1 + strlen(*inside);
}

static int text_expand(const json_t *given, Dialect dialect, json_t **expanded, Error *error) {
        if (json_is_number(given) || json_is_boolean(given)) {
                scoped_free char *written = must(json_dumps(given, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
                *expanded = json_string(written);
                return 0;
        }
        const char *text = json_string_value(given);
        if (!text)
                return error_set(error, EINVAL, NULL, "one of its values is not text");
        if (dialect == DIALECT_OPENCODE && strstr(text, "{file:"))
                return error_set(error, EOPNOTSUPP, BY_HAND_HINT, "it takes a value from a file");

        scoped_free char *made = xstrdup("");
        for (size_t length; *text; text += length) {
                scoped_free char *inside = NULL;
                length = reference_at(text, dialect, &inside);
                char *fallback = inside ? strstr(inside, ":-") : NULL;
                if (fallback)
                        *fallback = '\0';
                const char *value = text;
                if (!inside)
                        length = 1 + strcspn(text + 1, "${");
                else if (variable_get(inside, fallback ? fallback + 2 : NULL, &value, error) < 0)
                        return -error->code;
                scoped_free char *before = made;
                made = xasprintf("%s%.*s", before, (int)(inside ? strlen(value) : length), value);
        }
        *expanded = json_string(made);
        return 0;
}

/* `given` is a text, a list of them, or NULL. */
static int words_expand(const json_t *given, Dialect dialect, json_t *words, Error *error) {
        size_t count = json_is_array(given) ? json_array_size(given) : given && !json_is_null(given);
        for (size_t i = 0; i < count; i++) {
                json_t *word = NULL;
                int r = text_expand(json_is_array(given) ? json_array_get(given, i) : given, dialect, &word, error);
                if (r < 0)
                        return r;
                json_array_append_new(words, word);
        }
        return 0;
}

static int values_expand(json_t *given, Dialect dialect, json_t *values, Error *error) {
        const char *name;
        json_t *value;
        json_object_foreach(given, name, value) {
                json_t *text = NULL;
                int r = text_expand(value, dialect, &text, error);
                if (r < 0)
                        return r;
                json_object_set_new(values, name, text);
        }
        return 0;
}

/* Codex passes a variable on only if it is set. */
static void value_inherit(json_t *values, const char *key, const char *variable) {
        const char *value = variable ? getenv(variable) : NULL;
        if (value && *value)
                json_object_set_new(values, key, json_string(value));
}

static int local_convert(const json_t *entry, Dialect dialect, json_t *params, Error *error) {
        json_object_update_new(params, json_pack("{s[] s{}}", "command", "env"));
        json_t *command = json_object_get(params, "command"), *env = json_object_get(params, "env");
        const json_t *inherited = json_object_get(entry, "env_vars");
        for (size_t i = 0; i < json_array_size(inherited); i++) {
                const json_t *item = json_array_get(inherited, i);
                const char *name = json_is_object(item) ? json_get_string(item, "name") : json_string_value(item);
                value_inherit(env, name, name);
        }
        int r = words_expand(json_object_get(entry, "command"), dialect, command, error);
        if (r == 0 && json_array_size(command) == 0)
                return error_set(error, EINVAL, NULL, "it has neither a command nor a URL");
        if (r < 0 || (r = words_expand(json_object_get(entry, "args"), dialect, command, error)) < 0 ||
            (r = values_expand(either(entry, "env", "environment"), dialect, env, error)) < 0)
                return r;

        const char *program = json_string_value(json_array_get(command, 0));
        bool needs_folder = json_get_string(entry, "cwd") || (*program != '/' && strchr(program, '/'));
        for (size_t i = 1; i < json_array_size(command); i++)
                needs_folder |= word_is_relative_path(json_string_value(json_array_get(command, i)));
        if (needs_folder)
                return error_set(error, EOPNOTSUPP, "Add it with `sbxctl mcp add`, with full paths.",
                                 "it depends on the folder that it starts in, which will be an empty one");
        return 0;
}

static int remote_convert(const json_t *entry, const json_t *given_url, Dialect dialect, json_t *params, Error *error) {
        if (strv_contains((const char *[]){ "sse", "ws", NULL }, json_get_string(entry, "type")))
                return error_set(error, EOPNOTSUPP, "Add its Streamable HTTP URL, which often ends in /mcp.",
                                 "its transport is not supported");
        if (json_object_get(entry, "headersHelper"))
                return error_set(error, EOPNOTSUPP, "Use `sbxctl secret set --command`, and `sbxctl mcp add --header`.",
                                 "it gets its headers from a command");

        json_t *url = NULL, *headers = json_object(), *variable,
               *inherited = json_object_get(entry, "env_http_headers");
        json_object_set_new(params, "headers", headers);
        int r = values_expand(either(entry, "headers", "http_headers"), dialect, headers, error);
        if (r < 0 || (r = text_expand(given_url, dialect, &url, error)) < 0)
                return r;
        json_object_set_new(params, "url", url);

        const char *name, *bearer = json_get_string(entry, "bearer_token_env_var"), *token;
        json_object_foreach(inherited, name, variable)
                value_inherit(headers, name, json_string_value(variable));
        if (bearer && (r = variable_get(bearer, NULL, &token, error)) == 0)
                json_object_set_new(headers, "Authorization", json_sprintf("Bearer %s", token));
        return r;
}

int entry_convert(const json_t *entry, Dialect dialect, json_t **out, Error *error) {
        json_auto_t *params = json_object();
        const json_t *url = either(entry, "httpUrl", "url");
        int r = json_is_string(url) ? remote_convert(entry, url, dialect, params, error)
                                    : local_convert(entry, dialect, params, error);
        if (r < 0)
                return r;
        /* What the agent trusts does not carry over, since a sandbox is not that agent. */
        json_object_set(params, "deny", either(entry, "disabled_tools", "excludeTools"));
        *out = ptr_move(&params);
        return 0;
}
