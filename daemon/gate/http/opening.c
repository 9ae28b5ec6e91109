/* The two TLS handshakes. The guest's is held at its hello while the origin is offered the same versions of HTTP and
 * proves its name. Only then does it go on, with the origin's choice, so the guest never talks to an unverified host.
 */
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "daemon/gate/http/proxy-private.h"

/* As ALPN writes them, each after its length. */
static const char *const versions[] = { "\2h2", "\10http/1.1", "\10http/1.0" };

static const unsigned char *list_find(const unsigned char *list, size_t size, const unsigned char *name,
                                      size_t length) {
        for (size_t at = 0; at < size && list[at] < size - at; at += 1 + list[at])
                if (list[at] == length && memcmp(list + at + 1, name, length) == 0)
                        return list + at + 1;
        return NULL;
}

static void mirror_offer(Proxy *proxy) {
        const unsigned char *extension;
        size_t size;
        if (!SSL_client_hello_get0_ext(proxy->guest.ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &extension,
                                       &size) ||
            size < 2)
                return;

        unsigned char offer[32], *end = offer;
        for (size_t i = 0; i < N_ELEMENTS(versions); i++)
                if (list_find(extension + 2, size - 2, (const unsigned char *)versions[i] + 1, strlen(versions[i]) - 1))
                        end = mempcpy(end, versions[i], strlen(versions[i]));
        SSL_set_alpn_protos(proxy->origin.ssl, offer, (unsigned)(end - offer));
}

static int on_hello(SSL *ssl, int *alert, void *unused) {
        Proxy *proxy = SSL_get_app_data(ssl);
        if (proxy->finished) {
                *alert = SSL_AD_HANDSHAKE_FAILURE;
                return SSL_CLIENT_HELLO_ERROR;
        }
        if (!proxy->hello_seen)
                mirror_offer(proxy);
        proxy->hello_seen = true;
        return SSL_is_init_finished(proxy->origin.ssl) ? SSL_CLIENT_HELLO_SUCCESS : SSL_CLIENT_HELLO_RETRY;
}

static int on_offer(SSL *ssl, const unsigned char **choice, unsigned char *choice_length, const unsigned char *offer,
                    unsigned size, void *unused) {
        Proxy *proxy = SSL_get_app_data(ssl);
        const unsigned char *name;
        unsigned length;
        SSL_get0_alpn_selected(proxy->origin.ssl, &name, &length);
        *choice = length > 0 ? list_find(offer, size, name, length) : NULL;
        *choice_length = (unsigned char)length;
        if (length == 0)
                return SSL_TLSEXT_ERR_NOACK;
        return *choice ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int begin(Proxy *proxy, Error *error) {
        SSL *ssl;
        int r = tls_new_client(proxy->tls, proxy->site.host, &ssl, error);
        if (r < 0)
                return r;
        wire_use_tls(&proxy->origin, ssl);

        r = tls_new_server(proxy->tls, proxy->site.host, &ssl, error);
        if (r < 0)
                return r;
        wire_use_tls(&proxy->guest, ssl);
        SSL_set_app_data(ssl, proxy);
        SSL_CTX_set_client_hello_cb(SSL_get_SSL_CTX(ssl), on_hello, NULL);
        SSL_CTX_set_alpn_select_cb(SSL_get_SSL_CTX(ssl), on_offer, NULL);
        return 0;
}

/* Returns whether the handshake is complete. */
static bool shake(Proxy *proxy, Wire *wire, const char *side) {
        ERR_clear_error();
        int r = SSL_do_handshake(wire->ssl);
        if (r == 1)
                return true;
        int error = SSL_get_error(wire->ssl, r);
        if (error == SSL_ERROR_WANT_CLIENT_HELLO_CB || (error == SSL_ERROR_WANT_READ && !wire->socket_ended))
                return false;

        const char *words = error == SSL_ERROR_WANT_READ ? "it hung up" : tls_take_error();
        long verdict = SSL_get_verify_result(wire->ssl);
        if (verdict != X509_V_OK)
                proxy_fail(proxy, "the origin's certificate was refused: %s", X509_verify_cert_error_string(verdict));
        else
                proxy_fail(proxy, "the TLS handshake with the %s failed: %s", side, words);
        return false;
}

static void start_chosen_version(Proxy *proxy) {
        const unsigned char *name;
        unsigned length;
        SSL_get0_alpn_selected(proxy->origin.ssl, &name, &length);
        proxy_await(proxy, NULL);
        if (length == 2 && memcmp(name, "h2", 2) == 0)
                http2_start(proxy);
        else
                http1_start(proxy);
}

bool opening_step(Proxy *proxy) {
        Error error;
        if (!proxy->guest.ssl && begin(proxy, &error) < 0) {
                proxy_fail(proxy, "%s", error.message);
                return true;
        }

        if (!proxy->hello_seen)
                shake(proxy, &proxy->guest, "guest");
        if (proxy->hello_seen && !shake(proxy, &proxy->origin, "origin") && !proxy->fault) {
                proxy_await(proxy, "the TLS handshake with the origin");
                return false;
        }
        /* After the origin's failure, this sends the guest an alert. */
        if (!proxy->hello_seen || !shake(proxy, &proxy->guest, "guest")) {
                proxy_await(proxy, "the TLS handshake with the guest");
                return false;
        }
        start_chosen_version(proxy);
        return true;
}
