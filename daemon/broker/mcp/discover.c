#include "daemon/broker/mcp/discover.h"

#include <string.h>

#include "daemon/broker/mcp/message.h"
#include "daemon/broker/mcp/metadata.h"
#include "daemon/broker/mcp/web.h"
#include "proto/limits.h"

#define CLIENT_HINT "Register a client with the issuer yourself, and give it with --client-id and --port."

/* A GET, or with a `body` a POST. *document is NULL unless the answer is a JSON object. Returns the status. */
static int document_fetch(Caller *caller, const char *url, const json_t *body, json_t **document, Error *error) {
        /* The server chose this URL, and must not steer us to a plain port of this host or its network. */
        if (!starts_with(url, "https://") && !urls_share_origin(url, caller->server.url))
                return error_set(error, EPROTO, NULL, "the sign-in leads to %.200s, which is not an https:// URL", url);

        json_auto_t *headers =
                json_pack("{ss ss*}", "Accept", "application/json", "Content-Type", body ? "application/json" : NULL);
        scoped(web_free) Web *web = NULL;
        int r = web_fetch(caller, &(WebRequest){ body ? "POST" : "GET", url, headers, body },
                          LIMIT_SERVER_METADATA_BYTES, &web, error);
        if (r < 0)
                return r;
        size_t size = evbuffer_get_length(web->body);
        json_auto_t *parsed = size > 0 ? json_loadb((char *)evbuffer_pullup(web->body, -1), size, 0, NULL) : NULL;
        *document = json_is_object(parsed) ? ptr_move(&parsed) : NULL;
        return (int)web->status;
}

/* Leaves *found alone if no URL has a document. A redirect, as to a login page, is none. */
static int document_find(Caller *caller, const json_t *urls, json_t **found, Error *error) {
        for (size_t i = 0; i < json_array_size(urls) && !*found; i++) {
                json_auto_t *document = NULL;
                int r = document_fetch(caller, json_string_value(json_array_get(urls, i)), NULL, &document, error);
                if (r < 0 && r != -EIO)
                        return r;
                if (r == 200)
                        *found = ptr_move(&document);
        }
        return 0;
}

static int challenge_fetch(Caller *caller, char **challenge, Error *error) {
        json_auto_t *ping = message_new(1, "ping", NULL);
        json_auto_t *headers = json_pack("{ss ss}", "Accept", "application/json, text/event-stream", "Content-Type",
                                         "application/json");
        scoped(web_free) Web *web = NULL;
        int r = web_fetch(caller, &(WebRequest){ "POST", caller->server.url, headers, ping }, 0, &web, error);
        if (r == 0)
                *challenge = xstrdup(json_get_string(web->headers, "www-authenticate"));
        return r;
}

/* A server of revision 2025-03-26 has none, and is its own issuer. */
static int resource_find(Caller *caller, const char *challenge, json_t **resource, Error *error) {
        scoped_free char *named = challenge_parameter(challenge, "resource_metadata");
        json_auto_t *urls = named ? json_pack("[s]", named) : resource_metadata_urls(caller->server.url);
        int r = document_find(caller, urls, resource, error);
        return r == 0 && *resource ? resource_metadata_check(*resource, caller->server.url, error) : r;
}

static int issuer_find(Caller *caller, const json_t *resource, json_t **issuer, Error *error) {
        scoped_free char *name = resource ? xstrdup(json_string_value(json_array_get(
                                                    json_object_get(resource, "authorization_servers"), 0)))
                                          : url_origin(caller->server.url);
        json_auto_t *urls = issuer_metadata_urls(name);
        int r = document_find(caller, urls, issuer, error);
        if (r == 0 && !*issuer)
                return error_set(error, EOPNOTSUPP, "If the server takes a token, add it with --header.",
                                 "%.200s does not describe an OAuth sign-in", name);
        return r < 0 ? r : issuer_metadata_check(*issuer, name, error);
}

static int client_register(Caller *caller, const json_t *issuer, const char *redirect_uri, const char *scope,
                           json_t **client, Error *error) {
        const char *url = json_get_string(issuer, "registration_endpoint");
        if (!url)
                return error_set(error, EOPNOTSUPP, CLIENT_HINT, "the issuer does not let clients register themselves");

        json_auto_t *wanted =
                json_pack("{ss ss s[s] s[ss] s[s] ss ss*}", "client_name", "sbxd", "application_type", "native",
                          "redirect_uris", redirect_uri, "grant_types", "authorization_code", "refresh_token",
                          "response_types", "code", "token_endpoint_auth_method", "none", "scope", scope);
        int status = document_fetch(caller, url, wanted, client, error);
        if (status < 0 || (status / 100 == 2 && json_get_string(*client, "client_id")))
                return MIN(status, 0);
        const char *why = json_get_string(*client, "error");
        return error_set(error, EIO, CLIENT_HINT, "the issuer refused to register a client, with status %d%s%.100s",
                         status, why ? ": " : "", why ? why : "");
}

int discover_issuer(Caller *caller, const char *redirect_uri, const char *client_id, json_t **result, Error *error) {
        scoped_free char *challenge = NULL;
        json_auto_t *resource = NULL, *issuer = NULL, *client = NULL;
        int r = challenge_fetch(caller, &challenge, error);
        if (r < 0 || (r = resource_find(caller, challenge, &resource, error)) < 0 ||
            (r = issuer_find(caller, resource, &issuer, error)) < 0)
                return r;

        scoped_free char *challenged = challenge_parameter(challenge, "scope");
        scoped_free char *scope = scope_choose(challenged, resource, issuer);
        if (!client_id && (r = client_register(caller, issuer, redirect_uri, scope, &client, error)) < 0)
                return r;

        const char *secret = json_get_string(client, "client_secret");
        scoped_free char *own = must(strndup(caller->server.url, strcspn(caller->server.url, "?#")));
        *result =
                json_pack("{ss sb ss ss ss ss ss* ss*}", "issuer", json_get_string(issuer, "issuer"),
                          "issuer_in_redirect", json_get_bool(issuer, "authorization_response_iss_parameter_supported"),
                          "authorize_url", json_get_string(issuer, "authorization_endpoint"), "token_url",
                          json_get_string(issuer, "token_endpoint"), "resource",
                          resource ? json_get_string(resource, "resource") : own, "client_id",
                          client_id ? client_id : json_get_string(client, "client_id"), "client_secret",
                          secret && *secret ? secret : NULL, "scope", scope);
        return 0;
}
