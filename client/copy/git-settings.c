/* Credentials stand under many keys: in URLs, extra headers, helpers, insteadOf, proxies and tools' own sections. So
 * the keys that may travel are listed, and not those that may not. */
#include "client/copy/git-settings.h"

#include <event2/buffer.h>
#include <fnmatch.h>
#include <string.h>

#include "proto/limits.h"

static const struct {
        const char *glob;
        bool is_url;
} harmless[] = {
        { "remote.*.url", true },    { "remote.*.pushurl", true }, { "remote.*.fetch", false },
        { "branch.*.remote", true }, { "branch.*.merge", false },  { "user.name", false },
        { "user.email", false },
};

char *url_without_credentials(const char *url) {
        const char *scheme_end = strstr(url, "://"), *helper = strstr(url, "::");
        if ((helper && (size_t)(helper - url) < strcspn(url, "/[")) || strpbrk(url, "\n\r"))
                return NULL;
        if (!scheme_end) {
                const char *colon = strchr(url, ':'), *at = strrchr(url, '@');
                return xstrdup(colon && at && colon < at && strchr(at, ':') ? at + 1 : url);
        }

        /* The last one, since people leave a slash or an @ in a password unescaped. */
        const char *user = scheme_end + strlen("://"), *at = strrchr(user, '@'), *host = at ? at + 1 : user;
        if (at && strcspn(user, "?#") < (size_t)(at - user))
                return NULL;
        bool keeps_user = at && (starts_with(url, "ssh://") || starts_with(url, "git+ssh://"));
        return xasprintf("%.*s%.*s%s%.*s", (int)(user - url), url, keeps_user ? (int)strcspn(user, ":@") : 0, user,
                         keeps_user ? "@" : "", (int)strcspn(host, "?#"), host);
}

static void add_quoted(struct evbuffer *text, const char *words, size_t size) {
        evbuffer_add(text, "\"", 1);
        for (size_t i = 0; i < size; i++)
                evbuffer_add_printf(text, "%s%c", strchr("\"\\", words[i]) ? "\\" : "", words[i]);
        evbuffer_add(text, "\"", 1);
}

static void add_setting(struct evbuffer *text, const char *key, const char *value) {
        const char *first = strchr(key, '.'), *last = strrchr(key, '.');
        evbuffer_add_printf(text, "[%.*s%s", (int)(first - key), key, first < last ? " " : "");
        if (first < last)
                add_quoted(text, first + 1, (size_t)(last - first - 1));
        evbuffer_add_printf(text, "]\n\t%s = ", last + 1);
        add_quoted(text, value, strlen(value));
        evbuffer_add(text, "\n", 1);
}

static int consider(const git_config_entry *entry, void *text) {
        for (size_t i = 0; entry->value && i < N_ELEMENTS(harmless); i++) {
                if (fnmatch(harmless[i].glob, entry->name, 0) != 0 || strstr(entry->name, "://"))
                        continue;
                scoped_free char *value = (harmless[i].is_url ? url_without_credentials : xstrdup)(entry->value);
                if (value && !strchr(value, '\n'))
                        add_setting(text, entry->name, value);
        }
        return 0;
}

char *git_settings_harmless(git_config *local) {
        struct evbuffer *text = must(evbuffer_new());
        git_config_foreach(local, consider, text);
        char *result = xcalloc(evbuffer_get_length(text) + 1, 1);
        evbuffer_remove(text, result, evbuffer_get_length(text));
        evbuffer_free(text);
        return result;
}

static int add_remote(const git_config_entry *entry, void *urls) {
        scoped_free char *url = entry->value ? url_without_credentials(entry->value) : NULL;
        if (url && url[0] && strlen(url) <= LIMIT_PATH_BYTES && json_array_size(urls) < LIMIT_MONITOR_REMOTES)
                json_array_append_new(urls, json_string(url));
        return 0;
}

json_t *git_settings_remotes(git_config *config) {
        json_t *urls = json_array();
        git_config_foreach_match(config, "^remote\\..*\\.(push)?url$", add_remote, urls);
        return urls;
}
