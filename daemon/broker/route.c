#include "daemon/broker/route.h"

#include <curl/curl.h>
#include <string.h>

#include "proto/rule.h"

#define SOCKS_PORT 1080

const RpcField route_fields[] = {
        { "proxy", RPC_STRING, RPC_REQUIRED, offsetof(Route, proxy), "Its URL." },
        { "no_proxy", RPC_STRING, RPC_REQUIRED, offsetof(Route, no_proxy), "What is reached without it." },
        { "trust", RPC_STRING, RPC_REQUIRED, offsetof(Route, trust), "The CAs." },
        { "deny", RPC_JSON, RPC_OPTIONAL, offsetof(Route, deny), "What is not reached." },
        { 0 },
};

DEFINE_SCOPED(CURLU, curl_url_cleanup);

static char *url_part(CURLU *url, CURLUPart part, unsigned flags) {
        char *text = NULL;
        if (curl_url_get(url, part, &text, flags) != CURLUE_OK)
                return NULL;
        char *copy = xstrdup(text);
        curl_free(text);
        return copy;
}

bool url_host(const char *text, char **host, uint16_t *port) {
        scoped(curl_url_cleanup) CURLU *url = must(curl_url());
        if (curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
                return false;

        scoped_free char *name = url_part(url, CURLUPART_HOST, 0),
                         *number = url_part(url, CURLUPART_PORT, CURLU_DEFAULT_PORT);
        HostPattern pattern;
        if (!name || host_pattern_parse(name, &pattern, NULL) < 0 || !host_is_valid(pattern.host))
                return false;
        *host = xstrdup(pattern.host);
        *port = number ? (uint16_t)strtoul(number, NULL, 10) : SOCKS_PORT;
        return true;
}

void proxy_free(Proxy *proxy) {
        if (!proxy)
                return;
        free(proxy->url);
        free(proxy->host);
        free(proxy->user);
        free(proxy->password);
        free(proxy);
}

static char *percent_decode(const char *text, size_t length) {
        char *decoded = must(curl_easy_unescape(NULL, length ? text : "", (int)length, NULL)), *copy = xstrdup(decoded);
        curl_free(decoded);
        return copy;
}

/* The login is cut off by hand, because libcurl refuses one with a bare '@', which people do write. No message quotes
 * the text. */
int proxy_parse(const char *text, Proxy **out, Error *error) {
        const char *scheme_end = strstr(text, "://"), *start = scheme_end ? scheme_end + strlen("://") : text;
        const char *login_end = strrchr(start, '@');
        scoped(proxy_free) Proxy *proxy = xnew(Proxy);
        proxy->tls = strncasecmp(text, "https://", strlen("https://")) == 0;
        proxy->socks = starts_with(text, "socks5h://") || starts_with(text, "socks5://");
        const char *scheme = proxy->tls ? "https" : proxy->socks ? "socks5h" : "http";
        bool known = !scheme_end || proxy->tls || proxy->socks || strncasecmp(text, "http://", strlen("http://")) == 0;

        scoped_free char *url = xasprintf("%s://%s", scheme, login_end ? login_end + 1 : start);
        if (!known || !url_host(url, &proxy->host, &proxy->port))
                return error_set(error, EINVAL, "Set proxy in sbxd.yaml, like http://proxy.example:3128.",
                                 "the proxy's URL is not valid");

        scoped_free char *authority = host_port_format(proxy->host, proxy->port);
        proxy->url = xasprintf("%s://%s", scheme, authority);
        if (login_end) {
                const char *colon = memchr(start, ':', (size_t)(login_end - start));
                proxy->user = percent_decode(start, (size_t)((colon ? colon : login_end) - start));
                proxy->password = colon ? percent_decode(colon + 1, (size_t)(login_end - colon - 1)) : xstrdup("");
        }
        *out = ptr_move(&proxy);
        return 0;
}

static bool entry_matches(const char *entry, const char *host, uint16_t port) {
        Address address;
        bool literal = address_parse(host, &address);
        if (streq(entry, "*") || (literal && address_is_in(&address, entry)))
                return true;

        entry += starts_with(entry, "*.") ? 2 : starts_with(entry, ".") ? 1 : 0;
        HostPattern pattern;
        if (host_pattern_parse(entry, &pattern, NULL) < 0 || (pattern.port && pattern.port != port))
                return false;
        scoped_free char *suffix = xasprintf(".%s", pattern.host);
        return streq(host, pattern.host) || (!literal && ends_with(host, suffix));
}

bool no_proxy_matches(const char *list, const char *host, uint16_t port) {
        scoped_free char *text = xstrdup(list);
        char *rest;
        for (const char *entry = strtok_r(text, ", \t\n", &rest); entry; entry = strtok_r(NULL, ", \t\n", &rest))
                if (entry_matches(entry, host, port))
                        return true;
        return false;
}

bool route_uses_proxy(const Route *route, const char *host, uint16_t port) {
        Address address;
        return route->proxy[0] && !(address_parse(host, &address) && address_is_loopback(&address)) &&
               !no_proxy_matches("localhost," HOST_LOOPBACK_NAME, host, port) &&
               !no_proxy_matches(route->no_proxy, host, port);
}

bool route_denies_address(const Route *route, const Address *address, uint16_t port) {
        Address inner;
        return rules_denying(route->deny, address_format(address).text, port) ||
               (address_embedded(address, &inner) && rules_denying(route->deny, address_format(&inner).text, port));
}
