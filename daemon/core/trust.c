#include "daemon/core/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"

/* Where the families of Debian, Fedora and SUSE keep theirs. */
static const char *const host_stores[] = { "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                                           "/etc/ssl/ca-bundle.pem", NULL };

DEFINE_SCOPED(BIO, BIO_free);

void trust_free(Trust *trust) {
        if (!trust)
                return;
        free(trust->bundle);
        free(trust->extra);
        free(trust);
}

/* Written anew, so that a certificate counts once however its file wraps it, and no key or comment comes along. */
static void add_certificate(json_t *set, const unsigned char *der, long size) {
        scoped(BIO_free) BIO *pem = must(BIO_new(BIO_s_mem()));
        char *text = NULL;
        if (PEM_write_bio(pem, PEM_STRING_X509, "", der, size) > 0 && BIO_write(pem, "", 1) == 1 &&
            BIO_get_mem_data(pem, &text) > 0)
                json_object_set_new(set, text, json_null());
}

static bool is_certificate(const unsigned char *der, long size) {
        X509 *certificate = d2i_X509(NULL, &der, size);
        X509_free(certificate);
        return certificate;
}

/* The host's own store is taken on trust, since parsing it would double the time that sbxd takes to start. */
static int add_file(json_t *set, const char *path, const char *named_in, Error *error) {
        scoped_free char *text = NULL;
        size_t size = 0, count = 0;
        if (file_read(path, LIMIT_CA_FILE_BYTES, &text, &size, error) < 0)
                return error_set(error, EINVAL, NULL, "%s: %s", named_in ? named_in : "the host's CAs", error->message);

        scoped(BIO_free) BIO *input = must(BIO_new_mem_buf(text, (int)size));
        char *kind, *header;
        unsigned char *der;
        bool damaged = false;
        for (long length; PEM_read_bio(input, &kind, &header, &der, &length);) {
                if (streq(kind, PEM_STRING_X509) && named_in && !is_certificate(der, length)) {
                        damaged = true;
                } else if (streq(kind, PEM_STRING_X509)) {
                        add_certificate(set, der, length);
                        count++;
                }
                OPENSSL_free(kind);
                OPENSSL_free(header);
                OPENSSL_free(der);
        }
        damaged |= ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE;
        ERR_clear_error();

        if (damaged)
                return error_set(error, EINVAL, "Copy the file again.", "%s holds a damaged certificate", path);
        if (count == 0)
                return error_set(error, EINVAL, "Convert it: openssl x509 -inform der -in FILE -out FILE.pem",
                                 "%s holds no certificate in PEM form", path);
        return 0;
}

static int add_host_store(json_t *set, Error *error) {
        const char *replacement = getenv("SSL_CERT_FILE");
        if (replacement && replacement[0])
                return add_file(set, replacement, "SSL_CERT_FILE", error);
        for (const char *const *path = host_stores; *path; path++)
                if (access(*path, F_OK) == 0)
                        return add_file(set, *path, NULL, error);
        return error_set(error, EINVAL, "Install the package ca-certificates.", "this host has no trust store");
}

static char *join(json_t *set) {
        const char *pem;
        json_t *unused;
        size_t size = 1;
        json_object_foreach(set, pem, unused)
                size += strlen(pem);

        char *joined = xcalloc(size, 1), *end = joined;
        json_object_foreach(set, pem, unused)
                end = stpcpy(end, pem);
        return joined;
}

int trust_load(const json_t *ca_files, Trust **out, Error *error) {
        scoped(trust_free) Trust *trust = xnew(Trust);
        json_auto_t *all = must(json_object()), *extra = must(json_object());
        add_host_store(all, &trust->problem);
        for (size_t i = 0; i < json_array_size(ca_files); i++)
                add_file(extra, json_string_value(json_array_get(ca_files, i)), "ca_files", &trust->problem);
        json_object_update(all, extra);

        trust->n_certificates = json_object_size(all);
        trust->bundle = join(all);
        trust->extra = join(extra);
        if (strlen(trust->bundle) > LIMIT_TRUST_BYTES)
                return error_set(error, E2BIG, "Name fewer in ca_files, or set SSL_CERT_FILE to a smaller store.",
                                 "the %zu trusted CAs take %zu KiB, and the limit is %d KiB", trust->n_certificates,
                                 strlen(trust->bundle) >> 10, LIMIT_TRUST_BYTES >> 10);
        *out = ptr_move(&trust);
        return 0;
}

const char *trust_bundle(Daemon *daemon) {
        return daemon->trust->bundle;
}

const char *trust_extra(Daemon *daemon) {
        return daemon->trust->extra;
}
