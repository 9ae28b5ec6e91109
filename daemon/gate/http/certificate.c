#include "daemon/gate/http/certificate.h"

#include <openssl/x509v3.h>
#include <string.h>

#include "proto/rule.h"

/* A guest's clock falls behind while it is paused, or the host sleeps. */
#define BACKDATED_DAYS 30
#define VALID_DAYS 60

static bool add_extension(X509 *certificate, X509 *ca, int nid, const char *value) {
        X509V3_CTX context;
        X509V3_set_ctx(&context, ca, certificate, NULL, NULL, 0);
        X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
        bool added = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
        return added;
}

static bool add_to_subject(X509 *certificate, int nid, const char *text) {
        return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_ASC,
                                          (const unsigned char *)text, -1, -1, 0);
}

static bool set_names(X509 *certificate, X509 *ca, const char *host) {
        scoped_free char *alternative = xasprintf("%s:%s", host_is_address(host) ? "IP" : "DNS", host);
        return X509_set_issuer_name(certificate, X509_get_subject_name(ca)) &&
               add_to_subject(certificate, NID_organizationName, "sbxd network gate") &&
               (strlen(host) > ub_common_name || add_to_subject(certificate, NID_commonName, host)) &&
               add_extension(certificate, ca, NID_subject_alt_name, alternative);
}

static bool set_serial(X509 *certificate) {
        uint64_t serial;
        random_bytes(&serial, sizeof(serial));
        return ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | UINT64_C(1) << 63);
}

X509 *certificate_make(X509 *ca, EVP_PKEY *ca_key, EVP_PKEY *key, const char *host) {
        X509 *certificate = must(X509_new());
        if (X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
            X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
            X509_time_adj_ex(X509_getm_notAfter(certificate), VALID_DAYS, 0, NULL) &&
            X509_set_pubkey(certificate, key) && set_names(certificate, ca, host) &&
            add_extension(certificate, ca, NID_basic_constraints, "critical,CA:FALSE") &&
            add_extension(certificate, ca, NID_key_usage, "critical,digitalSignature") &&
            add_extension(certificate, ca, NID_ext_key_usage, "serverAuth") &&
            add_extension(certificate, ca, NID_subject_key_identifier, "hash") &&
            add_extension(certificate, ca, NID_authority_key_identifier, "keyid,issuer") &&
            X509_sign(certificate, ca_key, EVP_sha256()) > 0)
                return certificate;
        X509_free(certificate);
        return NULL;
}
