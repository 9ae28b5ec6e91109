#include "client/personal/sign-in.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client/lazy/libcrypto.h"
#include "client/personal/browser.h"
#include "client/personal/encoding.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define RANDOM_BYTES 32
#define REQUEST_SECONDS 30
#define LAST_REPLY_MS 2000

typedef struct SignIn {
        const Issuer *issuer;
        char *verifier, *state, *redirect_uri, *code;
        struct event_base *base;
        struct evhttp *server; /* or NULL */
        struct event *input;
        struct evbuffer *typed;
        Error failure;
} SignIn;

DEFINE_SCOPED(struct evhttp_uri, evhttp_uri_free);

static char *random_word(void) {
        uint8_t bytes[RANDOM_BYTES];
        random_bytes(bytes, sizeof(bytes));
        return encode_base64url(bytes, sizeof(bytes));
}

static char *pkce_challenge(const char *verifier) {
        uint8_t hash[SHA256_DIGEST_LENGTH];
        return encode_base64url(SHA256((const uint8_t *)verifier, strlen(verifier), hash), sizeof(hash));
}

static int take_code(const char *given, const char *given_state, const char *state, char **code, Error *error) {
        if (!streq(given_state, state))
                return error_set(error, EINVAL, "Use the address that was printed last.",
                                 "that answer is not from this sign-in");
        bool plain = given && *given;
        for (const char *c = given; plain && *c; c++)
                plain = *c > ' ' && *c < 0x7f;
        if (!plain)
                return error_set(error, EINVAL, "Paste the code, or the whole address.", "that answer has no code");
        *code = xstrdup(given);
        return 0;
}

/* Else one issuer could pass the user on to another, and be sent that one's code. */
static int check_issuer(const Issuer *issuer, const char *named, Error *error) {
        if (issuer->name && (named ? !streq(named, issuer->name) : issuer->names_itself))
                return error_set(error, EACCES, named ? NULL : "If you pasted it, paste the whole address.",
                                 "that answer is not from %s", issuer->name);
        return 0;
}

static int read_query(const char *text, SignIn *flow, Error *error) {
        struct evkeyvalq query;
        evhttp_parse_query_str(text, &query);
        const char *refusal = evhttp_find_header(&query, "error"), *given_state = evhttp_find_header(&query, "state");
        bool ours = streq(given_state, flow->state);
        int r = ours ? check_issuer(flow->issuer, evhttp_find_header(&query, "iss"), error) : 0;
        if (r == 0 && refusal && ours)
                r = error_set(error, EACCES, NULL, "the issuer refused the sign-in: %.100s", refusal);
        if (r == 0)
                r = take_code(evhttp_find_header(&query, "code"), given_state, flow->state, &flow->code, error);
        evhttp_clear_headers(&query);
        return r;
}

/* `answer` is the address that the browser was sent to, CODE#STATE, or a bare code. -EINVAL: it is none of these, or
 * belongs to another sign-in. -EACCES: the issuer says no. */
static int read_answer(const char *answer, SignIn *flow, Error *error) {
        scoped_free char *text = trimmed_copy(answer, strlen(answer));
        char *fragment = strchr(text, '#');
        if (fragment)
                *fragment++ = '\0';
        if (strchr(text, '?'))
                return read_query(strchr(text, '?') + 1, flow, error);
        int r = check_issuer(flow->issuer, NULL, error);
        if (r < 0)
                return r;
        return take_code(strstr(text, "://") ? NULL : text, fragment ? fragment : flow->state, flow->state, &flow->code,
                         error);
}

static bool has_ended(const SignIn *flow) {
        return flow->code || flow->failure.code;
}

static void on_replied(struct evhttp_request *request, void *userdata) {
        event_base_loopbreak(((SignIn *)userdata)->base);
}

static void reply(struct evhttp_request *request, int status, const char *words) {
        evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", "text/plain; charset=utf-8");
        evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", words);
        evhttp_send_reply(request, status, NULL, NULL);
}

/* Any page and any local user can send a request here, so one that does not fit changes nothing. */
static void on_request(struct evhttp_request *request, void *userdata) {
        SignIn *flow = userdata;
        const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
        Error error;
        int r = query && !has_ended(flow) && browser_is_own(request) ? read_query(query, flow, &error) : -EINVAL;
        if (r == -EINVAL) {
                reply(request, HTTP_BADREQUEST, "This is not the sign-in that sbxctl is waiting for.");
                return;
        }

        if (r < 0)
                flow->failure = error;
        struct timeval patience = timeval_from_ms(LAST_REPLY_MS);
        event_base_loopexit(flow->base, &patience);
        evhttp_request_set_on_complete_cb(request, on_replied, flow);
        reply(request, HTTP_OK, r < 0 ? "The sign-in was refused." : "You can close this page, and return to sbxctl.");
}

static void take_line(SignIn *flow, const char *line) {
        Error error;
        if (!line[strspn(line, " \t")])
                return;
        int r = read_answer(line, flow, &error);
        if (r == -EINVAL && isatty(STDIN_FILENO))
                say_error(&error);
        else if (r < 0)
                flow->failure = error;
}

static void on_input(evutil_socket_t fd, short what, void *userdata) {
        SignIn *flow = userdata;
        char bytes[4096], *line;
        ssize_t n = read(fd, bytes, sizeof(bytes));
        if (has_ended(flow) || (n < 0 && (errno == EINTR || errno == EAGAIN)))
                return;

        evbuffer_add(flow->typed, n > 0 ? bytes : "\n", n > 0 ? (size_t)n : 1);
        while (!has_ended(flow) && (line = evbuffer_readln(flow->typed, NULL, EVBUFFER_EOL_CRLF))) {
                take_line(flow, line);
                free(line);
        }
        if (n <= 0)
                event_del(flow->input);
        if (!has_ended(flow) && evbuffer_get_length(flow->typed) > LIMIT_SECRET_BYTES)
                error_format(&flow->failure, EMSGSIZE, NULL, "the answer is longer than %d bytes", LIMIT_SECRET_BYTES);
        if (!has_ended(flow) && n <= 0 && !flow->server)
                error_format(&flow->failure, EINVAL, NULL, "the input ended before a code came");
        if (has_ended(flow))
                event_base_loopbreak(flow->base);
}

static void flow_clear(SignIn *flow) {
        if (flow->server)
                evhttp_free(flow->server);
        event_free(flow->input);
        evbuffer_free(flow->typed);
        event_base_free(flow->base);
        free(flow->verifier);
        free(flow->state);
        free(flow->redirect_uri);
        free(flow->code);
}

static void flow_init(SignIn *flow) {
        *flow = (SignIn){ .verifier = random_word(),
                          .state = random_word(),
                          .base = event_base_for_streams(),
                          .typed = must(evbuffer_new()) };
        flow->input = must(event_new(flow->base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, flow));
        event_add(flow->input, NULL);
}

static int flow_listen(SignIn *flow, const char *redirect_uri, Error *error) {
        scoped(evhttp_uri_free) struct evhttp_uri *uri = evhttp_uri_parse(redirect_uri);
        if (!uri || !streq(evhttp_uri_get_scheme(uri), "http") ||
            !strv_contains((const char *[]){ "localhost", "127.0.0.1", NULL }, evhttp_uri_get_host(uri)))
                return error_set(error, EINVAL, NULL, "redirect_uri must be at http://localhost or http://127.0.0.1");

        uint16_t port = (uint16_t)MAX(evhttp_uri_get_port(uri), 0);
        int fd = browser_listen(&port, error);
        if (fd < 0)
                return fd;
        signal(SIGPIPE, SIG_IGN);
        flow->server = must(evhttp_new(flow->base));
        evhttp_accept_socket(flow->server, fd);
        evhttp_set_allowed_methods(flow->server, EVHTTP_REQ_GET);
        evhttp_set_max_headers_size(flow->server, LIMIT_HTTP_HEAD_BYTES);
        evhttp_set_max_body_size(flow->server, 0);
        evhttp_set_timeout(flow->server, REQUEST_SECONDS);
        evhttp_set_gencb(flow->server, on_request, flow);
        flow->redirect_uri = xasprintf("http://%s:%u%s", evhttp_uri_get_host(uri), port, evhttp_uri_get_path(uri));
        return 0;
}

static char *authorize_url(const Issuer *issuer, const SignIn *flow) {
        scoped_free char *challenge = pkce_challenge(flow->verifier);
        json_auto_t *query =
                json_pack("{ss ss ss ss* ss ss ss}", "response_type", "code", "client_id", issuer->client_id,
                          "redirect_uri", flow->redirect_uri, "scope", issuer->scope, "code_challenge", challenge,
                          "code_challenge_method", "S256", "state", flow->state);
        json_object_update_missing(query, issuer->parameters);

        char *url = xstrdup(issuer->authorize_url);
        const char *name;
        json_t *value;
        json_object_foreach(query, name, value) {
                scoped_free char *start = url, *key = must(evhttp_encode_uri(name)),
                                 *escaped = must(evhttp_encode_uri(json_string_value(value)));
                url = xasprintf("%s%c%s=%s", start, strchr(start, '?') ? '&' : '?', key, escaped);
        }
        return url;
}

static int flow_wait(SignIn *flow, Error *error) {
        struct timeval patience = timeval_from_ms(UINT64_C(60000) * LIMIT_LOGIN_MINUTES);
        event_base_loopexit(flow->base, &patience);
        event_base_dispatch(flow->base);
        if (!has_ended(flow))
                return error_set(error, ETIMEDOUT, "Try again.", "nobody signed in within %d minutes",
                                 LIMIT_LOGIN_MINUTES);
        return flow->code ? 0 : error_copy(error, &flow->failure);
}

int sign_in(const Issuer *issuer, bool paste, json_t **oauth, Error *error) {
        if (!starts_with(issuer->authorize_url, "https://") || !starts_with(issuer->token_url, "https://"))
                return error_set(error, EINVAL, NULL, "authorize_url and token_url must begin with https://");

        __attribute__((cleanup(flow_clear))) SignIn flow;
        flow_init(&flow);
        flow.issuer = issuer;
        bool opens = !paste && browser_exists(), shows_code = !opens && issuer->paste_redirect_uri;
        int r = 0;
        if (shows_code || paste)
                flow.redirect_uri = xstrdup(shows_code ? issuer->paste_redirect_uri : issuer->redirect_uri);
        else
                r = flow_listen(&flow, issuer->redirect_uri, error);
        if (r < 0)
                return r;

        scoped_free char *url = authorize_url(issuer, &flow);
        say(opens && browser_open(url) ? "Sign in in your browser. If it does not open, go to:" : "Sign in at:");
        say("%s", url);
        say(shows_code ? "Then paste the code that the page shows."
                       : "If the browser ends at a page that does not load, paste that page's address here.");
        r = flow_wait(&flow, error);
        if (r == 0)
                *oauth = json_pack("{ss ss ss* ss ss ss ss* sb sO*}", "token_url", issuer->token_url, "client_id",
                                   issuer->client_id, "scope", issuer->scope, "code", flow.code, "code_verifier",
                                   flow.verifier, "redirect_uri", flow.redirect_uri, "state",
                                   issuer->json ? flow.state : NULL, "json", issuer->json, "claims", issuer->claims);
        return r;
}
