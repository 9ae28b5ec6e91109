/* No error quotes the issuer's answer beyond its error code, since the rest may echo a token. */
#include "daemon/broker/oauth.h"

#include <event2/buffer.h>
#include <string.h>

#include "daemon/broker/tunnel.h"

#define ANSWER_BYTES (256 * KIB)
#define ERROR_CODE_BYTES 32
#define LIFE_MAX_SECONDS (10 * 365 * 24 * 3600)

const RpcField oauth_fields[] = {
        { "token_url", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, token_url), "The issuer." },
        { "client_id", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, client_id), "Who asks." },
        { "client_secret", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, client_secret), "Its password." },
        { "refresh_token", RPC_STRING, RPC_REQUIRED, offsetof(OAuth, refresh_token), "What is traded." },
        { "scope", RPC_STRING, RPC_OPTIONAL, offsetof(OAuth, scope), "What for." },
        { 0 },
};

DEFINE_SCOPED(struct evbuffer, evbuffer_free);
DEFINE_SCOPED(struct curl_slist, curl_slist_free_all);

static int explain_refusal(long status, const char *code, Error *error) {
        if (!code || strlen(code) > ERROR_CODE_BYTES || code[strspn(code, "abcdefghijklmnopqrstuvwxyz_")])
                code = "";
        if (status >= 300 && status < 400)
                return error_set(error, EIO, "Give the URL that it moved to.",
                                 "the issuer answered with a redirect, status %ld", status);
        if (status < 300 && !code[0])
                return error_set(error, EIO, "Check the token URL.", "the issuer's answer has no access token");

        bool client = streq(code, "invalid_client") || (status == 401 && !code[0]);
        return error_set(error, client ? EACCES : EIO,
                         streq(code, "invalid_grant") ? "Log in again, and set the secret with the new refresh token."
                                                      : NULL,
                         "the issuer refused the refresh with status %ld%s%s", status, code[0] ? ": " : "", code);
}

int oauth_parse_answer(long status, const char *body, size_t size, json_t **tokens, Error *error) {
        json_auto_t *answer = json_loadb(body, size, 0, NULL);
        const char *access = json_get_string(answer, "access_token"),
                   *refresh = json_get_string(answer, "refresh_token");
        if (status < 200 || status >= 300 || !access || !access[0])
                return explain_refusal(status, json_get_string(answer, "error"), error);

        /* Some issuers send the number as text. */
        const json_t *life = json_object_get(answer, "expires_in");
        double seconds = json_is_string(life) ? strtod(json_string_value(life), NULL) : json_number_value(life);
        *tokens = must(
                json_pack("{ss ss*}", "access_token", access, "refresh_token", refresh && refresh[0] ? refresh : NULL));
        if (seconds >= 1)
                json_object_set_new(*tokens, "expires_in", json_integer((json_int_t)MIN(seconds, LIFE_MAX_SECONDS)));
        return 0;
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

static void form_add(char **form, const char *name, const char *value) {
        if (!value || !value[0])
                return;
        scoped_free char *start = *form, *escaped = escape(value);
        *form = xasprintf("%s&%s=%s", start, name, escaped);
}

static void use_form(CURL *curl, const OAuth *oauth, bool basic) {
        scoped_free char *form = xstrdup("grant_type=refresh_token");
        form_add(&form, "refresh_token", oauth->refresh_token);
        form_add(&form, "scope", oauth->scope);
        if (basic) {
                scoped_free char *id = escape(oauth->client_id), *secret = escape(oauth->client_secret);
                curl_easy_setopt(curl, CURLOPT_USERNAME, id);
                curl_easy_setopt(curl, CURLOPT_PASSWORD, secret);
        } else {
                form_add(&form, "client_id", oauth->client_id);
                form_add(&form, "client_secret", oauth->client_secret);
        }
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, form);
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
        scoped(transfer_free) Transfer *transfer =
                transfer_new(refresh->oauth->token_url, refresh->dial.route, refresh->proxy);
        CURL *curl = transfer->curl;
        use_form(curl, refresh->oauth, basic);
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
        return oauth_parse_answer(transfer_number(transfer, CURLINFO_RESPONSE_CODE), (char *)evbuffer_pullup(body, -1),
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
        return r == -EACCES && oauth->client_secret ? post(job, &refresh, true, tokens, error) : r;
}
