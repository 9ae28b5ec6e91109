#include "daemon/gate/http/request.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "proto/rule.h"

#define refuse(error, status, ...) (error_format(error, EINVAL, NULL, __VA_ARGS__), (status))

static unsigned check_authority(const ExchangeSite *site, const char *authority, Error *error) {
        HostPattern named;
        if (host_pattern_parse(authority, &named, NULL) == 0 && streq(named.host, site->host) &&
            (named.port == 0 || named.port == site->port))
                return 0;
        /* What comes before an @ is a password, and stays out of the log. */
        const char *at = strrchr(authority, '@');
        return refuse(error, 421, "a request names the host '%.100s', but its connection is to %s:%u",
                      at ? at : authority, site->host, site->port);
}

/* "http://host/path" becomes an authority and a path, so that the origin cannot read it otherwise than we do. */
static void split_absolute_target(Head *head) {
        size_t scheme = strncasecmp(head->path, "http://", 7) == 0    ? 7
                        : strncasecmp(head->path, "https://", 8) == 0 ? 8
                                                                      : 0;
        if (scheme == 0 || head->authority)
                return;
        scoped_free char *target = head->path;
        size_t length = strcspn(target + scheme, "/?#");
        const char *rest = target + scheme + length;
        head->authority = must(strndup(target + scheme, length));
        head->path = xasprintf("%s%s", rest[0] == '/' ? "" : "/", rest);
}

static bool path_is_valid(const Head *head) {
        for (const unsigned char *c = (const unsigned char *)head->path; *c; c++)
                if (*c <= ' ' || *c == 0x7f || *c == '#')
                        return false;
        return head->path[0] == '/' || (streq(head->path, "*") && streq(head->method, "OPTIONS"));
}

unsigned request_check(const ExchangeSite *site, Head *head, bool host_required, Error *error) {
        if (!head->method || !head->path || strcasecmp(head->method, "CONNECT") == 0)
                return refuse(error, 405, "CONNECT is refused: it would hide where requests go");
        split_absolute_target(head);
        if (!path_is_valid(head))
                return refuse(error, 400, "a request's target is malformed");

        const char *host = head_get(head, "host");
        if (head_count(head, "host") > 1 || (host_required && !host && !head->authority))
                return refuse(error, 400, "a request must have exactly one Host");
        unsigned status = host ? check_authority(site, host, error) : 0;
        if (status == 0 && head->authority)
                status = check_authority(site, head->authority, error);
        if (status != 0)
                return status;

        if (!head->authority)
                head->authority = host ? xstrdup(host) : host_port_format(site->host, site->port);
        head_remove(head, "host");
        return 0;
}

/* Some servers merge trailers into the head, which has been judged by then. */
int request_check_trailers(const Head *trailers, Error *error) {
        static const char *const words[] = {
                "auth", "cookie", "key", "token", "host", "method", "url", "content-length", "transfer-encoding",
        };
        for (size_t i = 0; i < trailers->n_fields; i++)
                for (size_t j = 0; j < N_ELEMENTS(words); j++)
                        if (strcasestr(trailers->fields[i].name, words[j]))
                                return error_set(error, EINVAL, NULL, "a request has '%.100s' among its trailers",
                                                 trailers->fields[i].name);
        return 0;
}

static void on_wake(void *userdata) {
        Request *request = userdata;
        request->waiting = false;
        proxy_schedule(request->proxy);
}

static bool fields_are_valid(const Head *head) {
        for (size_t i = 0; i < head->n_fields; i++)
                if (!field_value_is_valid(head->fields[i].value))
                        return false;
        return true;
}

ExchangeVerdict request_judge(Request *request, Head *head, struct evbuffer *body, bool complete) {
        if (!request->exchange)
                request->exchange = exchange_new(&request->proxy->site, on_wake, request);
        size_t size = evbuffer_get_length(body);
        if (request->waiting || (request->collecting && !complete && size <= request->body_max))
                return (ExchangeVerdict){ .action = EXCHANGE_WAIT };

        /* Set first, since the exchange may wake us before it returns. */
        request->waiting = true;
        bool shown = request->collecting || (complete && size == 0);
        ExchangeVerdict verdict = exchange_request(request->exchange, head, shown ? body : NULL);
        if (verdict.action == EXCHANGE_FORWARD && !fields_are_valid(head))
                return (ExchangeVerdict){ EXCHANGE_REFUSE, 502, "a secret's value cannot be sent in a header" };
        if (verdict.action != EXCHANGE_NEED_BODY)
                return verdict;
        if (shown)
                return (ExchangeVerdict){ EXCHANGE_REFUSE, 413, "the request's body is too long to be judged" };

        request->waiting = false;
        request->collecting = true;
        request->body_max = verdict.body_max;
        request->continued = !complete && head_has_token(head, "expect", "100-continue");
        proxy_schedule(request->proxy);
        return (ExchangeVerdict){ .action = request->continued ? EXCHANGE_NEED_BODY : EXCHANGE_WAIT };
}

void request_clear(Request *request) {
        exchange_free(request->exchange);
        *request = (Request){ .proxy = request->proxy };
}

void refusal_make(unsigned status, const char *words, const Head *request, Head *response, struct evbuffer *body) {
        scoped_free char *text = xasprintf("sbx: %s\n", words);
        char length[24];
        snprintf(length, sizeof(length), "%zu", strlen(text));
        *response = (Head){ .status = status };
        head_add(response, "Content-Type", "text/plain; charset=utf-8");
        head_add(response, "Content-Length", length);
        if (!streq(request->method, "HEAD"))
                evbuffer_add(body, text, strlen(text));
}
