/* Puts the other files of this folder in order, and reports. A request is judged afresh, by the policy of that moment,
 * each time that the proxy asks, and its head is changed only in the step that lets it go. */
#include "daemon/gate/credentials/exchange.h"

#include <string.h>

#include "daemon/gate/credentials/credentials.h"
#include "daemon/gate/credentials/narrow.h"
#include "daemon/gate/credentials/swap.h"
#include "daemon/gate/monitor/consent.h"
#include "daemon/gate/net/policy.h"
#include "daemon/gate/net/report.h"

#define REPORTED_PATH_BYTES 250

/* A secret of the host, as far as this exchange has met it. */
typedef struct Held {
        Claim *claim;       /* while the request is judged */
        SecretValue *value; /* while the response is masked */
        bool sent;
} Held;

struct Exchange {
        const ExchangeSite *site;
        void (*wake)(void *userdata);
        void *userdata;
        ReportWaiter waiter;

        char *line; /* "METHOD /path", for reports */
        char *words;
        Held *held;
        size_t n_held;
        Consent *consent; /* of a destructive request, whose answer does not count as outside content */

        Mask *mask; /* NULL if the host has no secret */
        char *basic;
        bool must_be_readable; /* a token went out, and the response can have a body */
};

Exchange *exchange_new(const ExchangeSite *site, void (*wake)(void *userdata), void *userdata) {
        Exchange *exchange = xnew(Exchange);
        *exchange = (Exchange){ .site = site, .wake = wake, .userdata = userdata };
        return exchange;
}

static void held_release(Exchange *exchange) {
        for (size_t i = 0; i < exchange->n_held; i++) {
                claim_free(exchange->held[i].claim);
                secret_value_unref(exchange->held[i].value);
        }
        exchange->n_held = 0;
}

static Held *held_add(Exchange *exchange, Held held) {
        exchange->held = xreallocarray(exchange->held, exchange->n_held + 1, sizeof(Held));
        exchange->held[exchange->n_held] = held;
        return &exchange->held[exchange->n_held++];
}

void exchange_free(Exchange *exchange) {
        if (!exchange)
                return;
        report_waiter_cancel(&exchange->waiter);
        consent_release(exchange->consent);
        mask_free(exchange->mask);
        held_release(exchange);
        free(exchange->held);
        free(exchange->basic);
        free(exchange->line);
        free(exchange->words);
        free(exchange);
}

/* Without the query, where credentials may be. */
static char *line_make(const Head *request) {
        size_t size = strcspn(request->path, "?");
        return xasprintf("%.32s %.*s%s", request->method, (int)MIN(size, REPORTED_PATH_BYTES), request->path,
                         size > REPORTED_PATH_BYTES ? " ..." : "");
}

static void report(const Exchange *exchange, const char *gate, const char *action, bool allowed, const char *detail) {
        scoped_free char *target = host_port_format(exchange->site->host, exchange->site->port);
        report_add(exchange->site->gate, &(Report){ gate, action, target, allowed, detail });
}

static ExchangeVerdict refusal(Exchange *exchange, unsigned status, const Error *error) {
        free(exchange->words);
        exchange->words = xasprintf("%s.%s%s", error->message, error->hint[0] ? " " : "", error->hint);
        return (ExchangeVerdict){ EXCHANGE_REFUSE, status, exchange->words };
}

static ExchangeVerdict refuse_request(Exchange *exchange, const Error *error) {
        /* sbxd makes a command that would allow it out of a bare line. No rule would allow an ambiguous request. */
        scoped_free char *detail =
                error->code == EACCES ? xstrdup(exchange->line) : xasprintf("%s: %s", exchange->line, error->message);
        report(exchange, "network", "request", false, detail);
        return refusal(exchange, 403, error);
}

static ExchangeVerdict refuse_credential(Exchange *exchange, unsigned status, const Error *error) {
        scoped_free char *detail = xasprintf("%s: %s", exchange->line, error->message);
        report(exchange, "credential", exchange->mask ? "response" : "use", false, detail);
        return refusal(exchange, status, error);
}

static Claim *claim_for(Exchange *exchange, const char *name) {
        for (size_t i = 0; i < exchange->n_held; i++)
                if (streq(claim_name(exchange->held[i].claim), name))
                        return exchange->held[i].claim;
        return held_add(exchange, (Held){ claim_new(exchange->site->gate, name, exchange->wake, exchange->userdata) })
                ->claim;
}

/* Fills `values`, in the order of the binding. All fetches start before any is waited for. */
static int values_get(Exchange *exchange, Binding *binding, SecretValue **values, Error *error) {
        bool waiting = false;
        for (size_t i = 0; i < binding->count; i++) {
                BoundSecret *secret = &binding->secrets[i];
                values[i] = credentials_last_value(exchange->site->gate, secret->name);
                int r = secret->used ? claim_value(claim_for(exchange, secret->name), &values[i], error) : 0;
                if (r == -EAGAIN)
                        waiting = true;
                else if (r < 0)
                        return r;
                else if (secret->used && secret->aws && !values[i]->aws.id)
                        return error_set(error, EPROTO, NULL, "sbxd sent no access key id for %s", secret->name);
                else if (secret->used)
                        secret->value = values[i]->text;
        }
        return waiting ? -EAGAIN : 0;
}

/* Also the values that this request does not carry: an origin can show what an earlier one sent. */
static void mask_start(Exchange *exchange, const Binding *binding, SecretValue **values) {
        for (size_t i = 0; i < binding->count; i++)
                if (values[i])
                        secret_value_ref(values[i]);
        held_release(exchange);

        exchange->mask = mask_new();
        for (size_t i = 0; i < binding->count; i++) {
                if (!values[i])
                        continue;
                held_add(exchange, (Held){ .value = values[i], .sent = binding->secrets[i].used });
                mask_add_echoes(exchange->mask, &values[i]->echoes);
                mask_add_echoes(exchange->mask, &values[i]->session_echoes);
        }
        if (exchange->basic)
                mask_add(exchange->mask, exchange->basic);
}

static void request_rewrite(Exchange *exchange, Binding *binding, SecretValue **values, const Sigv4 *sigv4,
                            Head *request, struct evbuffer *body) {
        exchange->basic = swap_apply(binding, request);
        /* An AWS key never travels, so there is no reason to give up compression for it. */
        if (binding->has_token)
                mask_prepare_request(request);

        for (size_t i = 0; i < binding->count; i++) {
                const BoundSecret *secret = &binding->secrets[i];
                if (!secret->used)
                        continue;
                if (secret->aws)
                        sigv4_sign(sigv4, &values[i]->aws, (time_t)(now_realtime_ms() / 1000), request, body);
                else
                        exchange->must_be_readable = !streq(request->method, "HEAD");
                scoped_free char *detail = xasprintf("%s: %s", secret->name, exchange->line);
                report(exchange, "credential", "use", true, detail);
        }
        mask_start(exchange, binding, values);
}

static bool body_is_too_long(const Head *request, struct evbuffer *body) {
        const char *announced = head_get(request, "content-length");
        return (announced && strtoull(announced, NULL, 10) > LIMIT_SIGNED_BODY_BYTES) ||
               (body && evbuffer_get_length(body) > LIMIT_SIGNED_BODY_BYTES);
}

static int credentials_check(const Exchange *exchange, Binding *binding, const Head *request, Sigv4 *sigv4,
                             Error *error) {
        int r = swap_find(binding, request, error);
        for (size_t i = 0; r == 0 && i < binding->count; i++) {
                const BoundSecret *secret = &binding->secrets[i];
                if (secret->used && !exchange->site->tls)
                        r = error_set(error, EPERM, "Use https://.", "%s is never sent over plain HTTP", secret->name);
                else if (secret->used && secret->aws)
                        r = sigv4_parse(request, sigv4, error);
        }
        return r;
}

static int monitor_check(Exchange *exchange, const Binding *binding, const Head *request, Error *error) {
        const ExchangeSite *site = exchange->site;
        for (size_t i = 0; !exchange->consent && i < binding->count; i++) {
                const char *how = binding->secrets[i].used ? narrow_destruction(request) : NULL;
                if (!how)
                        continue;
                scoped_free char *shown = xasprintf("%s%s, with %s", exchange->line, how, binding->secrets[i].name);
                Deed deed = { site->host, site->port, request->method, request->path, shown };
                exchange->consent = consent_ask(site->gate, &deed, exchange->wake, exchange->userdata);
        }
        return exchange->consent ? consent_check(exchange->consent, error) : 0;
}

static ExchangeVerdict bound_request(Exchange *exchange, Binding *binding, Head *request, struct evbuffer *body) {
        Error error;
        Sigv4 sigv4 = { 0 };
        if (credentials_check(exchange, binding, request, &sigv4, &error) < 0)
                return refuse_credential(exchange, 403, &error);

        if (sigv4.needs_body && body_is_too_long(request, body)) {
                error_format(&error, EFBIG, "Send less, or state its hash in x-amz-content-sha256.",
                             "a body of over %d MiB cannot be held to be signed", LIMIT_SIGNED_BODY_BYTES >> 20);
                return refuse_credential(exchange, 413, &error);
        }
        if (sigv4.needs_body && !body)
                return (ExchangeVerdict){ EXCHANGE_NEED_BODY, .body_max = LIMIT_SIGNED_BODY_BYTES };

        SecretValue *values[N_ELEMENTS(binding->secrets)] = { 0 };
        int r = monitor_check(exchange, binding, request, &error);
        if (r == -EACCES)
                return refusal(exchange, 403, &error);
        if (r == 0)
                r = values_get(exchange, binding, values, &error);
        if (r == -EAGAIN)
                return (ExchangeVerdict){ EXCHANGE_WAIT };
        if (r < 0)
                return refuse_credential(exchange, 503, &error);

        request_rewrite(exchange, binding, values, &sigv4, request, body);
        return (ExchangeVerdict){ EXCHANGE_FORWARD };
}

ExchangeVerdict exchange_request(Exchange *exchange, Head *request, struct evbuffer *body) {
        const ExchangeSite *site = exchange->site;
        const Policy *policy = site->gate->policy;
        if (!exchange->line)
                exchange->line = line_make(request);

        Error error;
        Binding binding;
        binding_init(&binding, policy ? policy->secrets : NULL, site->host, site->port);
        json_auto_t *rules = policy ? policy_rules_for(policy, site->host) : NULL;
        int r = policy && !policy->offline ? narrow_check(rules, site->host, site->port, request, &error)
                                           : error_set(&error, ENETDOWN, NULL, "this sandbox is offline");
        if (r == 0 && binding.count == 0) {
                held_release(exchange);
                return (ExchangeVerdict){ EXCHANGE_FORWARD };
        }

        if (!report_has_room(site->gate, &exchange->waiter, exchange->wake, exchange->userdata))
                return (ExchangeVerdict){ EXCHANGE_WAIT };
        return r < 0 ? refuse_request(exchange, &error) : bound_request(exchange, &binding, request, body);
}

/* AWS says so with 400 or 403, as it does for much else. */
static bool rejects_credential(const Head *response) {
        const char *aws_error = head_get(response, "x-amzn-errortype");
        return response->status == 401 || (aws_error && starts_with(aws_error, "ExpiredToken")) ||
               streq(head_get(response, "grpc-status"), "16");
}

static void note_intake(const Exchange *exchange) {
        if (!exchange->consent)
                meter_note_intake(exchange->site->meter);
}

ExchangeVerdict exchange_response(Exchange *exchange, Head *response) {
        note_intake(exchange);
        if (!exchange->mask)
                return (ExchangeVerdict){ EXCHANGE_FORWARD };

        for (size_t i = 0; i < exchange->n_held; i++)
                if (exchange->held[i].sent && rejects_credential(response))
                        exchange->held[i].value->doubted = true;

        Error error;
        unsigned status = response->status;
        bool has_body = status == 101 || (status >= 200 && status != 204 && status != 304);
        if (exchange->must_be_readable && has_body && mask_check_response(response, &error) < 0)
                return refuse_credential(exchange, 502, &error);
        mask_head(exchange->mask, response);
        return (ExchangeVerdict){ EXCHANGE_FORWARD };
}

void exchange_response_body(Exchange *exchange, struct evbuffer *in, struct evbuffer *out, bool end) {
        note_intake(exchange);
        if (exchange->mask)
                mask_body(exchange->mask, in, out, end);
        else
                evbuffer_add_buffer(out, in);
}
