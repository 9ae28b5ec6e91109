/* Most sandboxes never open TLS, and parsing a trust bundle takes long, so everything here is made on first use. */
#include "daemon/gate/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "daemon/gate/http/certificate.h"
#include "daemon/gate/http/wire.h"
#include "proto/rule.h"

#define LEAVES 64
#define LEAF_REUSE_MS (UINT64_C(24) * 60 * 60 * 1000)
#define READ_AHEAD_BYTES (64 * KIB)

typedef struct Leaf {
        char *host;
        X509 *certificate;
        uint64_t made_ms;
} Leaf;

struct Tls {
        char *ca_text, *ca_key_text, *trust_text;

        SSL_CTX *server; /* with it, the next three */
        X509 *ca;
        EVP_PKEY *ca_key;
        EVP_PKEY *leaf_key;
        Leaf leaves[LEAVES];
        size_t oldest_leaf;

        SSL_CTX *client;
};

int tls_prepare(Error *error) {
        tzset(); /* gmtime_r() would read the time zone */
        unsigned char seeded;
        if (!OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_LOAD_SSL_STRINGS, NULL) ||
            RAND_bytes(&seeded, 1) != 1 || RAND_priv_bytes(&seeded, 1) != 1)
                return error_set(error, EIO, NULL, "cannot set up OpenSSL: %s", tls_take_error());
        return 0;
}

Tls *tls_new(void) {
        return xnew(Tls);
}

static void leaf_clear(Leaf *leaf) {
        free(leaf->host);
        X509_free(leaf->certificate);
        *leaf = (Leaf){ 0 };
}

static void server_forget(Tls *tls) {
        SSL_CTX_free(ptr_move(&tls->server));
        X509_free(ptr_move(&tls->ca));
        EVP_PKEY_free(ptr_move(&tls->ca_key));
        EVP_PKEY_free(ptr_move(&tls->leaf_key));
        for (size_t i = 0; i < LEAVES; i++)
                leaf_clear(&tls->leaves[i]);
}

void tls_free(Tls *tls) {
        if (!tls)
                return;
        server_forget(tls);
        SSL_CTX_free(tls->client);
        free(tls->ca_text);
        free(tls->ca_key_text);
        free(tls->trust_text);
        free(tls);
}

static bool text_update(char **text, const char *wanted) {
        if (streq(*text, wanted))
                return false;
        free(*text);
        *text = xstrdup(wanted);
        return true;
}

void tls_configure(Tls *tls, const char *ca_certificate, const char *ca_key, const char *trust) {
        if (text_update(&tls->ca_text, ca_certificate))
                server_forget(tls);
        if (text_update(&tls->ca_key_text, ca_key))
                server_forget(tls);
        if (text_update(&tls->trust_text, trust))
                SSL_CTX_free(ptr_move(&tls->client));
}

DEFINE_SCOPED(BIO, BIO_free);

static BIO *text_open(const char *text) {
        return must(BIO_new_mem_buf(text ? text : "", -1));
}

/* OpenSSL would otherwise look for a terminal to ask on. */
static int no_password(char *buffer, int size, int writing, void *userdata) {
        return -1;
}

static SSL_CTX *context_new(const SSL_METHOD *method) {
        SSL_CTX *context = must(SSL_CTX_new(method));
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_num_tickets(context, 0);
        SSL_CTX_set_read_ahead(context, 1);
        SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
        return context;
}

static int server_load(Tls *tls, Error *error) {
        scoped(BIO_free) BIO *certificate = text_open(tls->ca_text);
        scoped(BIO_free) BIO *key = text_open(tls->ca_key_text);
        tls->ca = PEM_read_bio_X509(certificate, NULL, no_password, NULL);
        tls->ca_key = PEM_read_bio_PrivateKey(key, NULL, no_password, NULL);
        if (!tls->ca || !tls->ca_key || !X509_check_private_key(tls->ca, tls->ca_key)) {
                server_forget(tls);
                return error_set(error, EINVAL, NULL, "the sandbox's CA is unusable: %s", tls_take_error());
        }
        tls->leaf_key = must(EVP_EC_gen("P-256"));
        tls->server = context_new(TLS_server_method());
        ERR_clear_error();
        return 0;
}

static X509 *leaf_get(Tls *tls, const char *host) {
        Leaf *leaf = NULL;
        for (size_t i = 0; i < LEAVES && !leaf; i++)
                if (streq(tls->leaves[i].host, host))
                        leaf = &tls->leaves[i];

        uint64_t now = now_realtime_ms();
        if (leaf && leaf->certificate && now - leaf->made_ms < LEAF_REUSE_MS)
                return leaf->certificate;
        if (!leaf)
                leaf = &tls->leaves[tls->oldest_leaf++ % LEAVES];
        leaf_clear(leaf);
        *leaf = (Leaf){ xstrdup(host), certificate_make(tls->ca, tls->ca_key, tls->leaf_key, host), now };
        return leaf->certificate;
}

int tls_new_server(Tls *tls, const char *host, SSL **out, Error *error) {
        int r = tls->server ? 0 : server_load(tls, error);
        if (r < 0)
                return r;
        X509 *leaf = leaf_get(tls, host);
        SSL *ssl = must(SSL_new(tls->server));
        if (!leaf || !SSL_use_cert_and_key(ssl, leaf, tls->leaf_key, NULL, 1)) {
                SSL_free(ssl);
                return error_set(error, EINVAL, NULL, "cannot make a certificate: %s", tls_take_error());
        }
        SSL_set_accept_state(ssl);
        *out = ssl;
        return 0;
}

/* One damaged certificate does not spoil the rest. With none at all, no origin verifies. */
static void client_load(Tls *tls) {
        tls->client = context_new(TLS_client_method());
        SSL_CTX_set_verify(tls->client, SSL_VERIFY_PEER, NULL);
        X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(tls->client);
        X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
        /* A company may hand out its issuing CA and not its root. */
        X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN);

        scoped(BIO_free) BIO *bundle = text_open(tls->trust_text);
        for (size_t left = SIZE_MAX; BIO_ctrl_pending(bundle) < left;) {
                left = BIO_ctrl_pending(bundle);
                X509 *certificate = PEM_read_bio_X509_AUX(bundle, NULL, no_password, NULL);
                if (certificate)
                        X509_STORE_add_cert(SSL_CTX_get_cert_store(tls->client), certificate);
                X509_free(certificate);
        }
        ERR_clear_error();
}

int tls_new_client(Tls *tls, const char *host, SSL **out, Error *error) {
        if (!tls->client)
                client_load(tls);
        SSL *ssl = must(SSL_new(tls->client));
        X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);
        if (host_is_address(host)
                    ? !X509_VERIFY_PARAM_set1_ip_asc(checks, host)
                    : !X509_VERIFY_PARAM_set1_host(checks, host, 0) || !SSL_set_tlsext_host_name(ssl, host)) {
                SSL_free(ssl);
                return error_set(error, EINVAL, NULL, "cannot ask for this name in TLS: %s", tls_take_error());
        }
        SSL_set_connect_state(ssl);
        *out = ssl;
        return 0;
}
