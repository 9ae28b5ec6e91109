/* No error quotes the issuer's answer beyond its error code, since the rest may echo a token. */
#include "daemon/broker/oauth.h"

#include <event2/buffer.h>
#include <openssl/evp.h>
#include <string.h>

#include "daemon/broker/tunnel.h"
#include "proto/limits.h"

#define ANSWER_BYTES ((uint64_t)LIMIT_OAUTH_ANSWER_BYTES)
#define ERROR_CODE_BYTES 32
#define CLAIM_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-+@:|"
#define LIFE_MAX_SECONDS (10 * 365 * 24 * 3600)

const RpcField oauth_fields[] = {
        { "token_url", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, token_url), "The issuer." },
        { "client_id", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, client_id), "Who asks." },
        { "client_secret", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, client_secret), "Its password." },
        { "refresh_token", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, refresh_token), "What is traded." },
        { "scope", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, scope), "What for." },
        { "resource", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, resource), "For which server." },
        { "code", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, code), "Or what a sign-in gave." },
        { "code_verifier", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, code_verifier), "Its proof." },
        { "redirect_uri", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, redirect_uri), "Where it was sent." },
        { "state", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, state), "What came with it." },
        { "json", RPC_BOOL, RPC_OPTIONAL, offsetof(OAuth, json), "Send JSON." },
        { "claims", RPC_JSON, RPC_OPTIONAL, offsetof(OAuth, claims), "What to read from the ID token." },
        { 0 },
};

DEFINE_SCOPED(struct evbuffer, evbuffer_free);
DEFINE_SCOPED(struct curl_slist, curl_slist_free_all);

static int explain_refusal(const char *what, long status, const char *code, Error *error) {
        if (!code || strlen(code) > ERROR_CODE_BYTES || code[strspn(code, "abcdefghijklmnopqrstuvwxyz_")])
                code = "";
        if (status >= 300 && status < 400)
                return error_set(error, EIO, "Give the URL that it moved to.",
                                 "the issuer answered with a redirect, status %ld", status);
        if (status < 300 && !code[0])
                return error_set(error, EIO, "Check the token URL.", "the issuer's answer has no access token");

        bool client = streq(code, "invalid_client") || (status == 401 && !code[0]);
        return error_set(error, client ? EACCES : EIO,
                         streq(code, "invalid_grant") ? "Sign in again, with `sbxctl login` or a new refresh token."
                                                      : NULL,
                         "the issuer refused the %s with status %ld%s%s", what, status, code[0] ? ": " : "", code);
}

static int answer_parse(const char *what, long status, const char *body, size_t size, json_t **tokens, Error *error) {
        json_auto_t *answer = json_loadb(body, size, 0, NULL);
        const char *access = json_get_string(answer, "access_token"),
                   *refresh = json_get_string(answer, "refresh_token");
        if (status < 200 || status >= 300 || !access || !access[0])
                return explain_refusal(what, status, json_get_string(answer, "error"), error);

        /* Some issuers send the number as text. */
        const json_t *life = json_object_get(answer, "expires_in");
        double seconds = json_is_string(life) ? strtod(json_string_value(life), NULL) : json_number_value(life);
        *tokens = must(
                json_pack("{ss ss*}", "access_token", access, "refresh_token", refresh && refresh[0] ? refresh : NULL));
        if (json_get_string(answer, "id_token"))
                json_object_set(*tokens, "id_token", json_object_get(answer, "id_token"));
        if (seconds >= 1)
                json_object_set_new(*tokens, "expires_in", json_integer((json_int_t)MIN(seconds, LIFE_MAX_SECONDS)));
        return 0;
}

int oauth_parse_answer(long status, const char *body, size_t size, json_t **tokens, Error *error) {
        return answer_parse("refresh", status, body, size, tokens, error);
}

/* Its signature is not checked, since it came straight from the issuer over TLS. */
static json_t *id_token_payload(const char *id_token) {
        const char *dot = id_token ? strchr(id_token, '.') : NULL;
        if (!dot)
                return NULL;

        int length = (int)strcspn(dot + 1, ".=");
        scoped_free char *padded = xasprintf("%.*s%.*s", length, dot + 1, (4 - length % 4) % 4, "===");
        for (char *c = padded; *c; c++)
                *c = *c == '-' ? '+' : *c == '_' ? '/' : *c;
        scoped_free char *text = xcalloc(strlen(padded) + 1, 1);
        if (EVP_DecodeBlock((uint8_t *)text, (uint8_t *)padded, (int)strlen(padded)) < 0)
                return NULL;
        return json_loads(text, 0, NULL);
}

json_t *oauth_read_claims(const char *id_token, const json_t *claims) {
        json_auto_t *payload = id_token_payload(id_token);
        json_t *variables = json_object(), *keys;
        const char *name;
        json_object_foreach((json_t *)claims, name, keys) {
                json_t *claim = payload;
                for (size_t i = 0; i < json_array_size(keys); i++)
                        claim = json_object_get(claim, json_string_value(json_array_get(keys, i)));
                const char *text = json_string_value(claim);
                if (text && strlen(text) <= LIMIT_CLAIM_BYTES && !text[strspn(text, CLAIM_CHARACTERS)])
                        json_object_set(variables, name, claim);
        }
        return variables;
}

typedef struct Refresh {
        const OAuth *oauth;
        Dial dial;
        const Proxy *proxy; /* or NULL */
        bool plain;
        Error refusal; /* of an address */
} Refresh;

static curl_socket_t on_open_socket(void *userdata, curlsocktype purpose, struct curl_sockaddr *target) {
        Refresh *refresh = userdata;
        Address address;
        if (!address_from_socket(&target->addr, &address) ||
            dial_judge(&refresh->dial, &address, NULL, 0, &refresh->refusal) < 0)
                return CURL_SOCKET_BAD;
        if (refresh->plain && !address_is_loopback(&address)) {
                error_format(&refresh->refusal, EINVAL, NULL,
                             "the token URL must be https://, unless it is this host's loopback");
                return CURL_SOCKET_BAD;
        }
        return socket(target->family, target->socktype | SOCK_CLOEXEC, target->protocol);
}

static size_t on_data(char *data, size_t one, size_t size, void *body) {
        return evbuffer_get_length(body) + size <= ANSWER_BYTES && evbuffer_add(body, data, size) == 0 ? size : 0;
}

static char *escape(const char *text) {
        char *escaped = must(curl_easy_escape(NULL, text, 0)), *copy = xstrdup(escaped);
        curl_free(escaped);
        return copy;
}

static char *form_encode(json_t *fields) {
        char *form = xstrdup("");
        const char *name;
        json_t *value;
        json_object_foreach(fields, name, value) {
                scoped_free char *start = form, *escaped = escape(json_string_value(value));
                form = xasprintf("%s%s%s=%s", start, *start ? "&" : "", name, escaped);
        }
        return form;
}

static void use_grant(CURL *curl, const OAuth *oauth, bool basic) {
        json_auto_t *fields =
                must(oauth->code ? json_pack("{ss ss ss* ss* ss*}", "grant_type", "authorization_code", "code",
                                             oauth->code, "code_verifier", oauth->code_verifier, "redirect_uri",
                                             oauth->redirect_uri, "state", oauth->state)
                                 : json_pack("{ss ss* ss*}", "grant_type", "refresh_token", "refresh_token",
                                             oauth->refresh_token, "scope", oauth->scope));
        if (oauth->resource)
                json_object_set_new(fields, "resource", json_string(oauth->resource));
        if (basic) {
                scoped_free char *id = escape(oauth->client_id), *secret = escape(oauth->client_secret);
                curl_easy_setopt(curl, CURLOPT_USERNAME, id);
                curl_easy_setopt(curl, CURLOPT_PASSWORD, secret);
        } else {
                json_object_update_new(fields, json_pack("{ss ss*}", "client_id", oauth->client_id, "client_secret",
                                                         oauth->client_secret));
        }
        scoped_free char *body = oauth->json ? must(json_dumps(fields, JSON_COMPACT)) : form_encode(fields);
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, body);
}

static int explain_failure(Refresh *refresh, const Transfer *transfer, CURLcode code, Error *error) {
        if (code == CURLE_COULDNT_CONNECT && refresh->refusal.code)
                return error_set(error, EINVAL, refresh->refusal.hint, "%s", refresh->refusal.message);
        if (code == CURLE_WRITE_ERROR)
                return error_set(error, E2BIG, "Check the token URL.", "the issuer's answer is longer than %d KiB",
                                 (int)(ANSWER_BYTES / KIB));
        if (refresh->proxy && !refresh->proxy->socks && transfer_number(transfer, CURLINFO_HTTP_CONNECTCODE) != 200) {
                tunnel_explain(transfer, code, refresh->proxy, &refresh->dial, error);
                return error_set(error, ECONNREFUSED, error->hint, "%s", error->message);
        }
        return error_set(error, code == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : ECONNREFUSED,
                         "`sbxctl doctor HOST` checks each hop.", "cannot reach the issuer %s: %s", refresh->dial.host,
                         transfer->words);
}

static int post(const Job *job, Refresh *refresh, bool basic, json_t **tokens, Error *error) {
        scoped(evbuffer_free) struct evbuffer *body = must(evbuffer_new());
        scoped(curl_slist_free_all) struct curl_slist *headers =
                must(curl_slist_append(NULL, "Accept: application/json"));
        if (refresh->oauth->json)
                headers = must(curl_slist_append(headers, "Content-Type: application/json"));
        scoped(transfer_free) Transfer *transfer =
                transfer_new(refresh->oauth->token_url, refresh->dial.route, refresh->proxy);
        CURL *curl = transfer->curl;
        use_grant(curl, refresh->oauth, basic);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
        curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
        if (!refresh->proxy) {
                curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
                curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, refresh);
        }

        CURLcode code = transfer_run(transfer, job);
        if (code != CURLE_OK)
                return explain_failure(refresh, transfer, code, error);
        return answer_parse(refresh->oauth->code ? "code" : "refresh",
                            transfer_number(transfer, CURLINFO_RESPONSE_CODE), (char *)evbuffer_pullup(body, -1),
                            evbuffer_get_length(body), tokens, error);
}

int oauth_refresh(const Job *job, const OAuth *oauth, const Route *route, json_t **tokens, Error *error) {
        Refresh refresh = { oauth, { .lan = true, .route = route }, .plain = starts_with(oauth->token_url, "http://") };
        scoped_free char *host = NULL;
        if ((!refresh.plain && !starts_with(oauth->token_url, "https://")) ||
            !url_host(oauth->token_url, &host, &refresh.dial.port))
                return error_set(error, EINVAL, "Write it like https://login.example/token.",
                                 "the token URL is not valid");
        refresh.dial.host = host;

        scoped(proxy_free) Proxy *proxy = NULL;
        int r = dial_choose_proxy(&refresh.dial, error);
        if (r > 0 && !refresh.plain)
                r = proxy_parse(route->proxy, &proxy, error);
        if (r < 0)
                return r;
        refresh.proxy = proxy;

        /* Issuers take the client's secret in the form, or as Basic, and nothing says which. */
        r = post(job, &refresh, false, tokens, error);
        if (r == -EACCES && oauth->client_secret)
                r = post(job, &refresh, true, tokens, error);
        if (r == 0 && oauth->claims)
                json_object_set_new(*tokens, "variables",
                                    oauth_read_claims(json_get_string(*tokens, "id_token"), oauth->claims));
        return r;
}
