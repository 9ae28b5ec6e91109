#include "client/personal/npmrc.h"

#include <ctype.h>
#include <event2/http.h>
#include <stdio.h>
#include <string.h>

#include "client/personal/encoding.h"
#include "proto/limits.h"
#include "proto/rule.h"
#include "proto/schema.h"

#define NPMRC ".npmrc"
#define SECRET_NAME_BYTES 100
#define HTTPS_PORT 443
#define HTTP_PORT 80

typedef struct Npmrc {
        Bundle *bundle;
        bool vouched;
        json_t *entries;
        json_t *registries; /* by what stands between "//" and "/": {"host", "secure", "has_token"} */
        json_t *needs;
        FILE *out;
} Npmrc;

DEFINE_SCOPED(struct evhttp_uri, evhttp_uri_free);

static json_t *entries_parse(const char *text) {
        json_t *entries = json_object();
        for (const char *line = skip_byte_order_mark(text); *line; line += strspn(line, "\r\n")) {
                size_t length = strcspn(line, "\r\n"), key_length = strcspn(line, "=\r\n");
                const char *start = line + MIN(key_length + 1, length);
                start += strspn(start, " \t");
                bool quoted = *start == '"' || *start == '\'';
                scoped_free char *key = trimmed_copy(line, key_length);
                scoped_free char *value =
                        trimmed_copy(start + quoted, strcspn(start + quoted, quoted ? "\"'\r\n" : ";#\r\n"));
                if (*key && *key != ';' && *key != '#')
                        json_object_set_new(entries, key, json_string(value));
                line += length;
        }
        return entries;
}

/* With the host's values for ${VARIABLES}. NULL if one is not set, or the file may not ask for them. */
static char *entry_get(const Npmrc *npmrc, const char *key) {
        const char *rest = json_get_string(npmrc->entries, key);
        if (!rest)
                return NULL;
        scoped_free char *done = xstrdup("");
        for (const char *open, *close; (open = strstr(rest, "${")) && (close = strchr(open, '}')); rest = close + 1) {
                scoped_free char *name = must(strndup(open + 2, strcspn(open + 2, "?}"))), *start = ptr_move(&done);
                const char *value = npmrc->vouched ? getenv(name) : NULL;
                if (!value || strlen(start) > LIMIT_SECRET_BYTES)
                        return NULL;
                done = xasprintf("%s%.*s%s", start, (int)(open - rest), rest, value);
        }
        return xasprintf("%s%s", done, rest);
}

static bool is_public(const char *host) {
        return ends_with(host, ".npmjs.org") || ends_with(host, ".npmjs.com") || ends_with(host, ".yarnpkg.com");
}

/* Why the guest cannot use this registry, or NULL. */
static const char *registry_fault(const Npmrc *npmrc, const struct evhttp_uri *uri, HostPattern *pattern) {
        const char *host = uri ? evhttp_uri_get_host(uri) : NULL;
        if (!host || !strv_contains((const char *[]){ "https", "http", NULL }, evhttp_uri_get_scheme(uri)))
                return "it is not a URL, or uses a variable that is not at hand";
        if (evhttp_uri_get_userinfo(uri) || evhttp_uri_get_query(uri))
                return "its URL may hold a login; write that as _authToken or _auth";
        if (json_object_size(npmrc->registries) >= LIMIT_PERSONAL_REGISTRIES)
                return "there are too many registries";

        int usual = streq(evhttp_uri_get_scheme(uri), "https") ? HTTPS_PORT : HTTP_PORT;
        scoped_free char *rule =
                xasprintf("%s:%d", host, evhttp_uri_get_port(uri) < 0 ? usual : evhttp_uri_get_port(uri));
        if (host_pattern_parse(rule, pattern, NULL) < 0 || !host_is_valid(pattern->host))
                return "its host is not valid";
        if (streq(pattern->host, "localhost") || starts_with(pattern->host, "127.") || streq(pattern->host, "::1"))
                return "in a guest, that address is the guest's own";
        return NULL;
}

static void registry_add(Npmrc *npmrc, const char *key) {
        scoped_free char *url = entry_get(npmrc, key);
        scoped(evhttp_uri_free) struct evhttp_uri *uri = url ? evhttp_uri_parse(url) : NULL;
        HostPattern pattern;
        const char *fault = registry_fault(npmrc, uri, &pattern);
        if (fault)
                bundle_note(npmrc->bundle, "Left out `%s` of ~/" NPMRC ": %s.", key, fault);
        if (!url || fault || is_public(pattern.host))
                return;

        const char *after_scheme = strstr(url, "//") + 2;
        scoped_free char *authority = must(strndup(after_scheme, strcspn(after_scheme, "/")));
        scoped_free char *rule = host_port_format(pattern.host, pattern.port);
        json_object_set_new(npmrc->registries, authority,
                            json_pack("{ss sb}", "host", rule, "secure", starts_with(url, "https:")));
        fprintf(npmrc->out, "%s=%s\n", key, url);
}

/* `place` is "//host/path/". */
static char *secret_name(const Npmrc *npmrc, const char *place) {
        char *name = xasprintf("NPM_TOKEN_%.*s", SECRET_NAME_BYTES, place + 2);
        for (char *c = name; *c; c++)
                *c = isalnum((uint8_t)*c) ? (char)toupper((uint8_t)*c) : '_';
        while (ends_with(name, "_"))
                name[strlen(name) - 1] = '\0';
        while (json_object_get(npmrc->needs, name)) {
                scoped_free char *taken = name;
                name = xasprintf("%s_", taken);
        }
        return name;
}

/* A user and a password make the same header as _auth. */
static char *login_value(const Npmrc *npmrc, const char *place, const char *key) {
        scoped_free char *value = entry_get(npmrc, key);
        if (!value || !ends_with(key, ":_password"))
                return ptr_move(&value);
        scoped_free char *user_key = xasprintf("%s:username", place);
        scoped_free char *user = entry_get(npmrc, user_key), *password = decode_base64(value);
        scoped_free char *both = user && password ? xasprintf("%s:%s", user, password) : NULL;
        return both ? encode_base64(both, strlen(both)) : NULL;
}

static void login_add(Npmrc *npmrc, const char *key) {
        scoped_free char *place = must(strndup(key, (size_t)(strrchr(key, ':') - key)));
        scoped_free char *authority = must(strndup(place + 2, strcspn(place + 2, "/")));
        scoped_free char *value = login_value(npmrc, place, key), *name = secret_name(npmrc, place);
        json_t *registry = json_object_get(npmrc->registries, authority);
        if (!registry) {
                bundle_note(npmrc->bundle,
                            "Left out the token for %s in ~/" NPMRC ": that is no private registry of yours.",
                            authority);
                return;
        }

        const char *host = json_get_string(registry, "host");
        if (!json_get_bool(registry, "secure") || json_object_size(npmrc->needs) >= LIMIT_PERSONAL_REGISTRIES ||
            (npmrc->vouched && (!value || !*value || !text_is_utf8(value)))) {
                bundle_note(npmrc->bundle, "Left out the token for %s in ~/" NPMRC ": %s.", authority,
                            !json_get_bool(registry, "secure") ? "a secret is never sent over plain HTTP"
                            : value && *value                  ? "there are too many, or it is not text"
                                                               : "it is incomplete, or its variable is not set");
                return;
        }

        fprintf(npmrc->out, "%s:%s=${%s}\n", place, ends_with(key, ":_authToken") ? "_authToken" : "_auth", name);
        json_object_set_new(registry, "has_token", json_true());
        json_object_set_new(npmrc->needs, name, json_pack("{ss ss*}", "host", host, "value", value));
}

static bool is_login(const char *key) {
        return starts_with(key, "//") &&
               (ends_with(key, ":_authToken") || ends_with(key, ":_auth") || ends_with(key, ":_password"));
}

static void translate(Npmrc *npmrc) {
        const char *key;
        json_t *value;
        json_object_foreach(npmrc->entries, key, value)
                if (streq(key, "registry") || (*key == '@' && ends_with(key, ":registry")))
                        registry_add(npmrc, key);
        json_object_foreach(npmrc->entries, key, value)
                if (is_login(key))
                        login_add(npmrc, key);
        json_object_foreach(npmrc->registries, key, value)
                if (!json_get_bool(value, "has_token"))
                        json_object_set_new(npmrc->needs, json_get_string(value, "host"),
                                            json_pack("{sO}", "host", json_object_get(value, "host")));
}

static void leave_to_user(Npmrc *npmrc, const char *path) {
        if (json_object_size(npmrc->needs) > 0)
                bundle_note(npmrc->bundle,
                            "A sandbox could have written %s, so it opens no registry. If these are yours:", path);
        const char *name;
        json_t *need;
        json_object_foreach(npmrc->needs, name, need) {
                const char *host = json_get_string(need, "host");
                if (streq(name, host))
                        bundle_note(npmrc->bundle, "  sbxctl allow NAME %s --lan", host);
                else
                        bundle_note(npmrc->bundle, "  sbxctl secret set %s --host %s --lan --sandbox NAME", name, host);
        }
        json_object_clear(npmrc->needs);
}

json_t *npmrc_gather(Bundle *bundle, Home *home) {
        scoped_place place = { 0 };
        scoped_free char *text = NULL, *translated = NULL;
        Error error;
        int r = home_find(home, NULL, NPMRC, &place, &error);
        if (r == 0)
                r = place_read(&place, &text, NULL, &error);
        if (r < 0 && r != -ENOENT)
                bundle_note(bundle, "Left out ~/" NPMRC ": %s.", error.message);
        if (r < 0)
                return json_object();

        json_auto_t *entries = entries_parse(text), *registries = json_object();
        size_t size;
        Npmrc npmrc = { bundle,        home_vouches_for(home, place.path),      entries, registries,
                        json_object(), must(open_memstream(&translated, &size)) };
        translate(&npmrc);
        fclose(npmrc.out);
        if (*translated)
                bundle_append(bundle, NPMRC, translated);
        if (!npmrc.vouched)
                leave_to_user(&npmrc, place.path);
        return npmrc.needs;
}
