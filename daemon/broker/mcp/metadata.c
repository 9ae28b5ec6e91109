#include "daemon/broker/mcp/metadata.h"

#include <string.h>

#include "daemon/broker/route.h"

#define RESOURCE_DOCUMENT "/.well-known/oauth-protected-resource"
#define ISSUER_DOCUMENT "/.well-known/oauth-authorization-server"
#define OPENID_DOCUMENT "/.well-known/openid-configuration"

bool urls_share_origin(const char *a, const char *b) {
        scoped_free char *host_a = NULL, *host_b = NULL;
        uint16_t port_a, port_b;
        return strncmp(a, b, strcspn(a, ":") + 1) == 0 && url_host(a, &host_a, &port_a) &&
               url_host(b, &host_b, &port_b) && streq(host_a, host_b) && port_a == port_b;
}

static size_t origin_length(const char *url) {
        const char *slashes = strstr(url, "://"), *host = slashes ? slashes + 3 : url;
        return (size_t)(host - url) + strcspn(host, "/?#");
}

char *url_origin(const char *url) {
        return must(strndup(url, origin_length(url)));
}

/* Without a slash at its end. */
static char *url_path(const char *url) {
        const char *path = url + origin_length(url);
        size_t length = strcspn(path, "?#");
        return must(strndup(path, length - (length > 0 && path[length - 1] == '/')));
}

/* Reads a token or a quoted string, and moves past it. */
static char *value_read(const char **cursor) {
        const char *at = *cursor;
        if (*at != '"') {
                *cursor += strcspn(at, ", \t");
                return must(strndup(at, (size_t)(*cursor - at)));
        }
        char *value = xstrdup(at), *end = value;
        for (at++; *at && *at != '"'; *end++ = *at++)
                at += at[0] == '\\' && at[1];
        *end = '\0';
        *cursor = at + (*at == '"');
        return value;
}

char *challenge_parameter(const char *header, const char *name) {
        while (header && *(header += strspn(header, ", \t"))) {
                size_t length = strcspn(header, "=, \t");
                bool wanted = length == strlen(name) && strncasecmp(header, name, length) == 0;
                header += length + strspn(header + length, " \t");
                if (*header != '=')
                        continue;
                header += 1 + strspn(header + 1, " \t");
                scoped_free char *value = value_read(&header);
                if (wanted)
                        return ptr_move(&value);
        }
        return NULL;
}

json_t *resource_metadata_urls(const char *server) {
        scoped_free char *origin = url_origin(server), *path = url_path(server);
        return json_pack("[o o*]", json_sprintf("%s" RESOURCE_DOCUMENT "%s", origin, path),
                         *path ? json_sprintf("%s" RESOURCE_DOCUMENT, origin) : NULL);
}

json_t *issuer_metadata_urls(const char *issuer) {
        scoped_free char *origin = url_origin(issuer), *path = url_path(issuer);
        return json_pack("[o o o*]", json_sprintf("%s" ISSUER_DOCUMENT "%s", origin, path),
                         json_sprintf("%s" OPENID_DOCUMENT "%s", origin, path),
                         *path ? json_sprintf("%s%s" OPENID_DOCUMENT, origin, path) : NULL);
}

/* Else a server could have us fetch a token for another server, and hand it over. */
int resource_metadata_check(const json_t *metadata, const char *server, Error *error) {
        const char *resource = json_get_string(metadata, "resource");
        scoped_free char *folder = url_path(resource ? resource : ""), *path = url_path(server);
        size_t length = strlen(folder);
        if (!resource || !urls_share_origin(resource, server) || !starts_with(path, folder) ||
            (path[length] && path[length] != '/'))
                return error_set(error, EPROTO, NULL, "the server's OAuth metadata is for another server: %.200s",
                                 resource ? resource : "none");
        if (!json_is_string(json_array_get(json_object_get(metadata, "authorization_servers"), 0)))
                return error_set(error, EPROTO, NULL, "the server's OAuth metadata names no issuer");
        return 0;
}

static bool list_has(const json_t *metadata, const char *key, const char *text) {
        const json_t *list = json_object_get(metadata, key);
        for (size_t i = 0; i < json_array_size(list); i++)
                if (streq(json_string_value(json_array_get(list, i)), text))
                        return true;
        return false;
}

/* With and without a last slash, an issuer has the same document. */
static bool issuers_are_same(const char *a, const char *b) {
        size_t length = strlen(a) - ends_with(a, "/");
        return length == strlen(b) - ends_with(b, "/") && strncmp(a, b, length) == 0;
}

int issuer_metadata_check(const json_t *metadata, const char *issuer, Error *error) {
        static const char *const endpoints[] = { "authorization_endpoint", "token_endpoint", "registration_endpoint" };
        const char *named = json_get_string(metadata, "issuer");
        if (!named || !issuers_are_same(named, issuer))
                return error_set(error, EPROTO, NULL, "the metadata of %.200s is for another issuer: %.200s", issuer,
                                 named ? named : "none");
        for (size_t i = 0; i < N_ELEMENTS(endpoints); i++) {
                const char *url = json_get_string(metadata, endpoints[i]);
                if (url ? !starts_with(url, "https://") : !streq(endpoints[i], "registration_endpoint"))
                        return error_set(error, EPROTO, NULL, "the issuer has no %s at an https:// URL", endpoints[i]);
        }
        if (!list_has(metadata, "code_challenge_methods_supported", "S256"))
                return error_set(error, EOPNOTSUPP, NULL, "the issuer does not offer PKCE with S256");
        return 0;
}

static char *scope_add(char *scope, const char *word) {
        scoped_free char *before = scope;
        return before ? xasprintf("%s %s", before, word) : xstrdup(word);
}

char *scope_choose(const char *challenged, const json_t *resource, const json_t *issuer) {
        char *scope = challenged && *challenged ? xstrdup(challenged) : NULL;
        const json_t *offered = scope ? NULL : json_object_get(resource, "scopes_supported");
        for (size_t i = 0; i < json_array_size(offered); i++)
                if (json_is_string(json_array_get(offered, i)))
                        scope = scope_add(scope, json_string_value(json_array_get(offered, i)));
        /* Such an issuer gives no refresh token without it. Alone, it would replace the default scope. */
        if (scope && list_has(issuer, "scopes_supported", "offline_access") && !strstr(scope, "offline_access"))
                scope = scope_add(scope, "offline_access");
        return scope;
}
