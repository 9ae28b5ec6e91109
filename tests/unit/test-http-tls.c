/* Opening TLS: the certificates that the gate makes, what it demands of an origin, and ALPN. */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <signal.h>

#include "daemon/gate/http/certificate.h"
#include "tests/unit/proxy-rig.h"

#define BOTH "\2h2\10http/1.1"

typedef struct Ca {
        X509 *certificate;
        EVP_PKEY *key;
        char *certificate_text, *key_text;
} Ca;

static Ca sandbox_ca, public_ca, unknown_ca;
static Tls *tls;
static SSL *guest, *origin;

static char *bio_finish(BIO *bio) {
        char *data;
        size_t size = (size_t)BIO_get_mem_data(bio, &data);
        char *text = strndup(data, size);
        BIO_free(bio);
        return text;
}

static Ca ca_make(const char *name) {
        Ca ca = { X509_new(), EVP_EC_gen("P-256") };
        X509_set_version(ca.certificate, X509_VERSION_3);
        X509_NAME *subject = X509_get_subject_name(ca.certificate);
        X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)name, -1, -1, 0);
        X509_set_issuer_name(ca.certificate, subject);
        X509_time_adj_ex(X509_getm_notBefore(ca.certificate), -100, 0, NULL);
        X509_time_adj_ex(X509_getm_notAfter(ca.certificate), 100, 0, NULL);
        X509_set_pubkey(ca.certificate, ca.key);

        static const char *const extensions[][2] = {
                { "basicConstraints", "critical,CA:TRUE" },
                { "keyUsage", "critical,keyCertSign" },
                { "subjectKeyIdentifier", "hash" },
        };
        X509V3_CTX context;
        X509V3_set_ctx(&context, ca.certificate, ca.certificate, NULL, NULL, 0);
        for (size_t i = 0; i < N_ELEMENTS(extensions); i++) {
                X509_EXTENSION *extension = X509V3_EXT_nconf(NULL, &context, extensions[i][0], extensions[i][1]);
                X509_add_ext(ca.certificate, extension, -1);
                X509_EXTENSION_free(extension);
        }
        X509_sign(ca.certificate, ca.key, EVP_sha256());

        BIO *certificate = BIO_new(BIO_s_mem()), *key = BIO_new(BIO_s_mem());
        PEM_write_bio_X509(certificate, ca.certificate);
        PEM_write_bio_PrivateKey(key, ca.key, NULL, NULL, 0, NULL, NULL);
        ca.certificate_text = bio_finish(certificate);
        ca.key_text = bio_finish(key);
        return ca;
}

static void trust(const char *bundle) {
        tls_configure(tls, sandbox_ca.certificate_text, sandbox_ca.key_text, bundle);
}

static int choose(SSL *ssl, const unsigned char **choice, unsigned char *length, const unsigned char *offer,
                  unsigned size, void *spoken) {
        int r = SSL_select_next_proto((unsigned char **)choice, length, spoken, (unsigned)strlen(spoken), offer, size);
        return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static SSL *ssl_on(SSL_CTX *context, int fd) {
        SSL *ssl = SSL_new(context);
        SSL_CTX_free(context);
        SSL_set_fd(ssl, fd);
        return ssl;
}

/* A strict guest, whose clock is a week behind, asks for `host`. Returns whether its handshake succeeded. */
static bool open_to(const char *host, const char *offered, const Ca *signer, const char *shown, const char *spoken) {
        SSL_free(guest);
        SSL_free(origin);
        rig_start(tls, host);

        SSL_CTX *context = SSL_CTX_new(TLS_server_method());
        X509 *certificate = certificate_make(signer->certificate, signer->key, unknown_ca.key, shown);
        SSL_CTX_use_cert_and_key(context, certificate, unknown_ca.key, NULL, 1);
        X509_free(certificate);
        SSL_CTX_set_alpn_select_cb(context, choose, (void *)spoken);
        origin = ssl_on(context, rig.origin);

        context = SSL_CTX_new(TLS_client_method());
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sandbox_ca.certificate);
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_X509_STRICT);
        X509_VERIFY_PARAM_set_time(SSL_CTX_get0_param(context), time(NULL) - (time_t)7 * 24 * 60 * 60);
        SSL_CTX_set_alpn_protos(context, (const unsigned char *)offered, (unsigned)strlen(offered));
        guest = ssl_on(context, rig.guest);
        SSL_set1_host(guest, host);

        for (int i = 0; i < 5; i++) {
                SSL_connect(guest);
                rig_settle();
                SSL_accept(origin);
                ERR_clear_error();
                rig_settle();
        }
        return SSL_is_init_finished(guest);
}

static bool open_simply(const char *host, const Ca *signer, const char *shown) {
        return open_to(host, "", signer, shown, BOTH);
}

static void pass(SSL *from, SSL *to, const char *text) {
        char got[256] = "";
        SSL_write(from, text, (int)strlen(text));
        rig_settle();
        SSL_read(to, got, sizeof(got) - 1);
        assert_string_equal(got, text);
}

static void certificates_pass_a_strict_check_for_any_host(void **state) {
        static const char *const hosts[] = {
                "origin.test",
                "192.0.2.1",
                "a-name-that-is-too-long-for-a-common-name.which-has-at-most-64-bytes.origin.test",
        };
        trust(public_ca.certificate_text);
        for (size_t i = 0; i < N_ELEMENTS(hosts); i++) {
                assert_true(open_simply(hosts[i], &public_ca, hosts[i]));
                assert_true(streq(SSL_get_servername(origin, TLSEXT_NAMETYPE_host_name), i == 1 ? NULL : hosts[i]));
        }
}

static void an_origin_must_prove_its_name(void **state) {
        trust(public_ca.certificate_text);
        assert_false(open_simply("origin.test", &public_ca, "other.test"));
        assert_fault("certificate was refused: hostname mismatch");
        assert_false(open_simply("192.0.2.1", &public_ca, "192.0.2.2"));
        assert_fault("IP address mismatch");
        assert_false(open_simply("origin.test", &unknown_ca, "origin.test"));
        assert_fault("unable to get local issuer");
        assert_false(open_simply("origin.test", &sandbox_ca, "origin.test"));
        assert_fault("unable to get local issuer");
}

static void a_new_bundle_counts_at_once_despite_a_damaged_entry(void **state) {
        trust("");
        assert_false(open_simply("origin.test", &public_ca, "origin.test"));
        scoped_free char *bundle = xasprintf("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n%s",
                                             public_ca.certificate_text);
        trust(bundle);
        assert_true(open_simply("origin.test", &public_ca, "origin.test"));
}

static void a_bad_ca_fails_the_connection(void **state) {
        tls_configure(tls, sandbox_ca.certificate_text, public_ca.key_text, public_ca.certificate_text);
        assert_false(open_simply("origin.test", &public_ca, "origin.test"));
        assert_fault("CA is unusable");
}

static void both_sides_agree_on_the_version(void **state) {
        static const char *const cases[][3] = {
                { BOTH, BOTH, "h2" },
                { BOTH, "\10http/1.1", "http/1.1" },
                { "\10http/1.1", BOTH, "http/1.1" },
                { BOTH, "\3ftp", "" },
                { "\3ftp", "\3ftp", "" },
        };
        trust(public_ca.certificate_text);
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                assert_true(open_to("origin.test", cases[i][0], &public_ca, "origin.test", cases[i][1]));
                for (int side = 0; side < 2; side++) {
                        const unsigned char *name;
                        unsigned length;
                        SSL_get0_alpn_selected(side ? guest : origin, &name, &length);
                        assert_int_equal(length, strlen(cases[i][2]));
                        assert_memory_equal(name, cases[i][2], length);
                }
        }
}

/* Only the closing alert tells a body that ends with its connection from one that was cut short. */
static void the_guest_gets_a_closing_alert_only_if_the_origin_sent_one(void **state) {
        trust(public_ca.certificate_text);
        for (int alert = 0; alert < 2; alert++) {
                assert_true(open_simply("origin.test", &public_ca, "origin.test"));
                pass(guest, origin, "GET / HTTP/1.1\r\nHost: origin.test\r\n\r\n");
                pass(origin, guest, "HTTP/1.1 200 OK\r\n\r\nbody");
                if (alert)
                        SSL_shutdown(origin);
                shutdown(rig.origin, SHUT_WR);
                rig_settle();
                char byte;
                int error = SSL_get_error(guest, SSL_read(guest, &byte, 1));
                ERR_clear_error();
                assert_int_equal(error, alert ? SSL_ERROR_ZERO_RETURN : SSL_ERROR_SSL);
        }
}

static void bad_tls_ends_the_connection(void **state) {
        trust(public_ca.certificate_text);
        rig_start(tls, "origin.test");
        say(rig.guest, "\x16\x03\x01\x01\x01\x02 is no hello");
        assert_string_equal(heard(rig.origin), "");
        assert_fault("handshake with the guest failed");

        assert_true(open_simply("origin.test", &public_ca, "origin.test"));
        say(rig.guest, "GET / HTTP/1.1\r\n\r\n");
        assert_fault("bad TLS from the guest");
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
        if (tls_prepare(NULL) < 0)
                return EXIT_FAILURE;
        tls = tls_new();
        sandbox_ca = ca_make("sandbox");
        public_ca = ca_make("public");
        unknown_ca = ca_make("unknown");
        const struct CMUnitTest tests[] = {
                RIG_TEST(certificates_pass_a_strict_check_for_any_host),
                RIG_TEST(an_origin_must_prove_its_name),
                RIG_TEST(a_new_bundle_counts_at_once_despite_a_damaged_entry),
                RIG_TEST(a_bad_ca_fails_the_connection),
                RIG_TEST(both_sides_agree_on_the_version),
                RIG_TEST(the_guest_gets_a_closing_alert_only_if_the_origin_sent_one),
                RIG_TEST(bad_tls_ends_the_connection),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
