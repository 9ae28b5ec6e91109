#include "daemon/broker/check.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

#include "daemon/broker/tunnel.h"
#include "proto/limits.h"
#include "proto/rule.h"

#define HANDSHAKE_SECONDS 10
#define HTTP_PORT 80
#define HTTPS_PORT 443

static const char *const hop_names[] = {
        [HOP_RULES] = "rules",       [HOP_RESOLVER] = "resolver", [HOP_PROXY] = "proxy connection",
        [HOP_LOGIN] = "proxy login", [HOP_CONNECT] = "CONNECT",   [HOP_ORIGIN] = "origin",
};

DEFINE_SCOPED(SSL_CTX, SSL_CTX_free);
DEFINE_SCOPED(SSL, SSL_free);
DEFINE_SCOPED(BIO, BIO_free);

PRINTF_LIKE(5, 6)
static void add(json_t *checks, const char *name, const char *status, const char *hint, const char *format, ...) {
        char detail[1024];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(detail, sizeof(detail), format, arguments);
        va_end(arguments);
        text_make_utf8(detail);
        json_array_append_new(
                checks, json_pack("{ss ss ss ss}", "name", name, "status", status, "detail", detail, "hint", hint));
}

#define add_ok(checks, hop, ...) add(checks, hop_names[hop], "ok", "", __VA_ARGS__)

static void add_failure(json_t *checks, Hop hop, const Error *error) {
        add(checks, hop_names[hop], "failed", error->hint, "%s", error->message);
}

static bool check_proxy(json_t *checks, Job *job, const Route *route, Proxy **proxy) {
        scoped(transfer_free) Transfer *transfer = NULL;
        Hop hop = HOP_PROXY;
        Error error;
        job_allow_seconds(job, LIMIT_DIAL_SECONDS);
        int r = proxy_parse(route->proxy, proxy, &error);
        if (r == 0) {
                r = proxy_connect(job, route, *proxy, &transfer, &hop, &error);
                if (hop > HOP_RESOLVER && !host_is_address((*proxy)->host))
                        add_ok(checks, HOP_RESOLVER, "knows the proxy, %s", (*proxy)->host);
        }
        if (r < 0)
                add_failure(checks, hop, &error);
        else
                add_ok(checks, HOP_PROXY, "%s", (*proxy)->url);
        return r == 0;
}

static SSL_CTX *context_new(const char *trust) {
        SSL_CTX *context = must(SSL_CTX_new(TLS_client_method()));
        scoped(BIO_free) BIO *pem = must(BIO_new_mem_buf(trust, -1));
        for (X509 *certificate; (certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL)); X509_free(certificate))
                X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate);
        X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
        ERR_clear_error();
        return context;
}

/* NULL, or why it failed. The certificate is judged afterwards, so that a bad one can be described. */
static const char *shake_hands(const Job *job, SSL *tls, int fd, const char *host) {
        SSL_set_fd(tls, fd);
        SSL_set1_host(tls, host);
        if (!host_is_address(host))
                SSL_set_tlsext_host_name(tls, host);

        for (int r; (r = SSL_connect(tls)) != 1;) {
                int need = SSL_get_error(tls, r);
                const char *reason = ERR_reason_error_string(ERR_peek_last_error());
                if (need != SSL_ERROR_WANT_READ && need != SSL_ERROR_WANT_WRITE)
                        return reason ? reason : "the connection closed";
                struct pollfd fds[2] = { { fd, need == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT } };
                if (job_poll(job, fds, 1, -1) < 0)
                        return "no answer came";
        }
        return SSL_get0_peer_certificate(tls) ? NULL : "it sent no certificate";
}

static const char *hint_for(long verdict) {
        if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
                return "Use a name that the certificate has.";
        if (verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID)
                return "Check this host's clock.";
        return "If that is your company's CA, add it to ca_files in sbxd.yaml, and run `sudo sbxctl reload`.";
}

static void check_certificate(json_t *checks, Job *job, const Dial *dial, int fd) {
        scoped(SSL_CTX_free) SSL_CTX *context = context_new(dial->route->trust);
        scoped(SSL_free) SSL *tls = must(SSL_new(context));
        job_allow_seconds(job, HANDSHAKE_SECONDS);
        const char *failure = shake_hands(job, tls, fd, dial->host);
        if (failure) {
                bool expected = dial->port == HTTPS_PORT;
                add(checks, "certificate", expected ? "failed" : "warning",
                    expected ? "A firewall may be in the way." : "That is fine if this port does not speak TLS.",
                    "no TLS handshake: %s", failure);
                return;
        }

        char issuer[256];
        X509_NAME_oneline(X509_get_issuer_name(SSL_get0_peer_certificate(tls)), issuer, sizeof(issuer));
        long verdict = SSL_get_verify_result(tls);
        if (verdict == X509_V_OK)
                add(checks, "certificate", "ok", "", "issued by %s", issuer);
        else
                add(checks, "certificate", "failed", hint_for(verdict), "%s; issued by %s",
                    X509_verify_cert_error_string(verdict), issuer);
}

static void add_passed_hops(json_t *checks, const Dial *dial, const Proxy *proxy) {
        if (!proxy && dial->hop > HOP_RESOLVER && !host_is_address(dial->host))
                add_ok(checks, HOP_RESOLVER, "%s is %s%s", dial->host, dial->address.text,
                       dial->private && !streq(dial->host, HOST_LOOPBACK_NAME)
                               ? ", which is private, so its rule needs --lan"
                               : "");
        if (proxy && dial->hop > HOP_LOGIN)
                add_ok(checks, HOP_LOGIN, "%s", proxy->user ? "not refused" : "none is asked for");
        if (proxy && dial->hop > HOP_CONNECT)
                add_ok(checks, HOP_CONNECT, "allowed");
}

static void check_dial(json_t *checks, Job *job, Dial *dial, const Proxy *proxy) {
        Error error;
        job_allow_seconds(job, LIMIT_DIAL_SECONDS);
        scoped_fd fd = dial_run(job, dial, &error);
        add_passed_hops(checks, dial, proxy);
        if (fd < 0) {
                add_failure(checks, dial->hop, &error);
        } else if (dial->forwarded) {
                add(checks, hop_names[HOP_CONNECT], "warning",
                    "HTTP works if the proxy allows the host. WebSockets do not.",
                    "the proxy refuses it for this port, so it is sent each request instead");
        } else {
                add_ok(checks, HOP_ORIGIN, "takes connections on port %u", dial->port);
                if (dial->port != HTTP_PORT)
                        check_certificate(checks, job, dial, fd);
        }
}

json_t *check_way(Job *job, const Route *route, const char *host, uint16_t port) {
        json_t *checks = must(json_array());
        scoped(proxy_free) Proxy *proxy = NULL;
        Dial dial = { .host = host, .port = port, .lan = true, .route = route };
        Error error;
        int proxied = host ? dial_choose_proxy(&dial, &error) : true;
        if (proxied < 0)
                add_failure(checks, dial.hop, &error);
        else if ((!proxied || check_proxy(checks, job, route, &proxy)) && host)
                check_dial(checks, job, &dial, proxy);
        return checks;
}
