#include "daemon/core/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define BACKDATED_DAYS 30 /* a guest's clock may be behind */
#define LIFE_DAYS (30 * 365)

DEFINE_SCOPED(X509, X509_free);
DEFINE_SCOPED(EVP_PKEY, EVP_PKEY_free);
DEFINE_SCOPED(BIO, BIO_free);
DEFINE_SCOPED(X509_EXTENSION, X509_EXTENSION_free);

static bool extend(X509 *certificate, int nid, const char *value) {
        X509V3_CTX context = { 0 };
        X509V3_set_ctx(&context, certificate, certificate, NULL, NULL, 0);
        scoped(X509_EXTENSION_free) X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, nid, value);
        return extension && X509_add_ext(certificate, extension, -1);
}

static bool certificate_fill(X509 *certificate, EVP_PKEY *key, const char *sandbox_id) {
        scoped_free char *common_name = xasprintf("sbx sandbox %s", sandbox_id);
        X509_NAME *name = X509_get_subject_name(certificate);
        uint64_t serial;
        random_bytes(&serial, sizeof(serial));

        return X509_set_version(certificate, X509_VERSION_3) &&
               ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
               X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_UTF8, (const uint8_t *)common_name, -1, -1, 0) &&
               X509_set_issuer_name(certificate, name) &&
               X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
               X509_time_adj_ex(X509_getm_notAfter(certificate), LIFE_DAYS, 0, NULL) &&
               X509_set_pubkey(certificate, key) &&
               extend(certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
               extend(certificate, NID_key_usage, "critical,keyCertSign,cRLSign") &&
               extend(certificate, NID_subject_key_identifier, "hash") &&
               extend(certificate, NID_authority_key_identifier, "keyid:always") &&
               X509_sign(certificate, key, EVP_sha256());
}

static json_t *bio_text(BIO *bio) {
        char *data = NULL;
        long size = BIO_get_mem_data(bio, &data);
        return json_stringn(data, (size_t)size);
}

int authority_create(const char *sandbox_id, json_t **authority, Error *error) {
        scoped(EVP_PKEY_free) EVP_PKEY *key = EVP_EC_gen("P-256");
        scoped(X509_free) X509 *certificate = must(X509_new());
        scoped(BIO_free) BIO *certificate_text = must(BIO_new(BIO_s_mem()));
        scoped(BIO_free) BIO *key_text = must(BIO_new(BIO_s_mem()));

        if (!key || !certificate_fill(certificate, key, sandbox_id) ||
            !PEM_write_bio_X509(certificate_text, certificate) ||
            !PEM_write_bio_PrivateKey(key_text, key, NULL, NULL, 0, NULL, NULL))
                return error_set(error, EIO, NULL, "OpenSSL cannot make the sandbox's certificate authority");
        *authority = json_pack("{so so}", "certificate", bio_text(certificate_text), "key", bio_text(key_text));
        return 0;
}
