#include "daemon/core/tool/definition.h"

#include <arpa/inet.h>
#include <string.h>

#include "daemon/core/tool/policy.h"
#include "proto/limits.h"

/* What stands before and after a path in an option, a list of folders, or a line for a shell. */
#define PATH_DELIMITERS " \t\n=:,;'\"`()<>|&"
#define HEADER_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

static bool has_control(const char *text) {
        for (; *text; text++)
                if ((uint8_t)*text < ' ' || *text == 0x7f)
                        return true;
        return false;
}

/* The host and port, or NULL. */
static char *url_authority(const char *url) {
        if (!starts_with(url, "https://") && !starts_with(url, "http://"))
                return NULL;
        const char *start = strchr(url, '/') + 2;
        return must(strndup(start, strcspn(start, "/?#")));
}

int tool_url_check_private(const char *url, Error *error) {
        scoped_free char *host = url_authority(url);
        char *port = host ? strrchr(host, ':') : NULL;
        if (port && !strchr(port, ']'))
                *port = '\0';
        struct in_addr address;
        if (starts_with(url, "https://") || streq(host, "localhost") || streq(host, "[::1]") ||
            (host && inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET))
                return 0;
        return error_set(error, EINVAL, "Use an https:// URL.", "credentials would cross the network in the clear");
}

static int header_check(const char *name, const char *value, Error *error) {
        if (!name[0] || name[strspn(name, HEADER_CHARACTERS)])
                return error_set(error, EINVAL, NULL, "'%s' is not the name of a header", name);
        if (has_control(value))
                return error_set(error, EINVAL, NULL, "the header %s has a line break or a control character", name);
        return 0;
}

static int headers_check(const ToolServerSpec *spec, Error *error) {
        int r = spec->header.name ? header_check(spec->header.name, "", error) : 0;
        bool authorizes = spec->header.name && strcasecmp(spec->header.name, "Authorization") == 0;
        const char *name;
        json_t *value;
        json_object_foreach(spec->headers, name, value) {
                if (r == 0)
                        r = header_check(name, json_string_value(value), error);
                if (r == 0 && spec->header.name && strcasecmp(name, spec->header.name) == 0)
                        r = error_set(error, EINVAL, NULL, "the header %s is given twice", name);
                authorizes |= strcasecmp(name, "Authorization") == 0;
        }
        if (r == 0 && authorizes && spec->oauth)
                return error_set(error, EINVAL, NULL, "oauth and an Authorization header contradict each other");
        return r;
}

static int remote_check(const ToolServerSpec *spec, Error *error) {
        scoped_free char *authority = url_authority(spec->url);
        if (json_object_size(spec->env) > 0 || json_array_size(spec->secrets) > 0)
                return error_set(error, EINVAL, "A remote server takes headers.", "env and secrets are for a command");
        if (!authority || !authority[0] || has_control(spec->url) || strpbrk(spec->url, " \\"))
                return error_set(error, EINVAL, "Write it like https://example.com/mcp.", "the url is not valid");
        if (strchr(authority, '@'))
                return error_set(error, EINVAL, "Put them into a header.", "the url holds a user name or password");

        int r = headers_check(spec, error);
        if (r == 0 && (spec->oauth || spec->header.name || json_object_size(spec->headers) > 0))
                r = tool_url_check_private(spec->url, error);
        return r;
}

static int local_check(const ToolServerSpec *spec, Error *error) {
        const char *program = json_string_value(json_array_get(spec->command, 0));
        if (spec->oauth || spec->header.name || json_object_size(spec->headers) > 0)
                return error_set(error, EINVAL, "A command takes env and secrets.", "headers and oauth are for a url");
        if (!program || program[0] != '/')
                return error_set(error, EINVAL, "The server starts in an empty folder, without your PATH.",
                                 "the command must begin with the absolute path of a program");

        for (size_t i = 0; i < json_array_size(spec->secrets); i++) {
                const char *name = json_string_value(json_array_get(spec->secrets, i));
                if (!env_name_is_valid(name))
                        return error_set(error, EINVAL, NULL, "'%s' is not the name of a secret", name);
                if (json_object_get(spec->env, name))
                        return error_set(error, EINVAL, NULL, "%s is both a variable and a secret", name);
        }
        return 0;
}

int tool_spec_check(const ToolServerSpec *spec, Error *error) {
        json_auto_t *whole = json_pack("[o O? O?]", tool_spec_definition(spec), spec->env, spec->headers);
        if (!spec->command == !spec->url)
                return error_set(error, EINVAL, NULL, "a server needs exactly one of command and url");
        if (json_dumpb(whole, NULL, 0, JSON_COMPACT) > LIMIT_TOOL_SERVER_BYTES)
                return error_set(error, EDQUOT, NULL, "the definition of a server can have at most %d bytes",
                                 LIMIT_TOOL_SERVER_BYTES);
        for (size_t i = 0; i < json_array_size(spec->masked); i++)
                if (!json_object_get(spec->env, json_string_value(json_array_get(spec->masked, i))))
                        return error_set(error, EINVAL, NULL, "masked names a variable that is not in env");
        int r = tool_server_name_check(spec->name, error);
        return r < 0 ? r : spec->url ? remote_check(spec, error) : local_check(spec, error);
}

static json_t *keys_of(json_t *object) {
        json_t *keys = json_array(), *value;
        const char *key;
        json_object_foreach(object, key, value)
                json_array_append_new(keys, json_string(key));
        return keys;
}

json_t *tool_spec_definition(const ToolServerSpec *spec) {
        json_t *header = spec->header.name
                                 ? json_pack("{ss ss}", "name", spec->header.name, "secret", spec->header.secret)
                                 : json_null();
        return json_pack("{sO* ss* so so so so sb}", "command", spec->command, "url", spec->url, "env",
                         keys_of(spec->env), "secrets", spec->secrets ? json_copy(spec->secrets) : json_array(),
                         "headers", keys_of(spec->headers), "header", header, "oauth", spec->oauth);
}

static void paths_collect(const char *text, const char *delimiters, json_t *found) {
        for (size_t length; *(text += strspn(text, delimiters)); text += length) {
                length = strcspn(text, delimiters);
                scoped_free char *word = must(strndup(text, length));
                if (word[0] == '/' && length <= LIMIT_PATH_BYTES)
                        json_object_set_new(found, word, json_true());
        }
}

/* A path may itself hold a delimiter, so each text is cut in several ways. */
static void text_search(const json_t *text, json_t *found) {
        static const char *const ways[] = { "", "=", ":", "'\"", PATH_DELIMITERS };
        for (size_t i = 0; i < N_ELEMENTS(ways); i++)
                paths_collect(json_string_value(text), ways[i], found);
}

json_t *tool_command_paths(const json_t *command, const json_t *env) {
        json_auto_t *found = json_object();
        const char *name;
        json_t *value;
        for (size_t i = 0; i < json_array_size(command); i++)
                text_search(json_array_get(command, i), found);
        json_object_foreach((json_t *)env, name, value)
                text_search(value, found);
        return keys_of(found);
}

bool tool_variable_is_secret(const char *name) {
        static const char *const words[] = { "KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CRED" };
        for (size_t i = 0; i < N_ELEMENTS(words); i++)
                if (strcasestr(name, words[i]))
                        return true;
        return ends_with(name, "_PAT");
}
