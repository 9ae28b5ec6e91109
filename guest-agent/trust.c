/* update-ca-certificates takes seconds under emulation, so this does the little of its work that is needed: the bundle,
 * the links from which Java's store is filled when Java is installed, and that store if it is there. The certificates
 * lie where update-ca-certificates looks, so it keeps them when it does run. */
#include "guest-agent/trust.h"

#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/etc.h"
#include "guest-agent/keystore.h"
#include "proto/io.h"
#include "proto/log.h"

#define SOURCES "/usr/local/share/ca-certificates"
#define JAVA_STORE TRUST_FOLDER "/java/cacerts"
#define SUDO_SETTINGS "/etc/sudoers.d/sbx-trust"

const char *const trust_variables[] = {
        "AWS_CA_BUNDLE",     "CURL_CA_BUNDLE",
        "DENO_CERT",         "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "HTTPLIB2_CA_CERTS", "NODE_EXTRA_CA_CERTS",
        "PIP_CERT",          "REQUESTS_CA_BUNDLE",
        "SSL_CERT_FILE",     NULL,
};

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

static void installed_read(Certificates *installed) {
        glob_t found = { 0 };
        glob(SOURCES "/" CERTIFICATE_PREFIX "*.crt", 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++) {
                scoped_free char *text = NULL;
                if (file_read(found.gl_pathv[i], ETC_FILE_BYTES_MAX, &text, NULL, NULL) == 0)
                        certificates_add(installed, text);
        }
        globfree(&found);
}

/* At a first start the bundle only gains a certificate, which is far less to write than all of it. */
static bool bundle_append(const char *old, const char *edited) {
        size_t size = strlen(old);
        struct stat status;
        scoped_fd fd = starts_with(edited, old) ? open(TRUST_BUNDLE, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC) : -1;
        return fd >= 0 && fstat(fd, &status) == 0 && (size_t)status.st_size == size &&
               write_all(fd, edited + size, strlen(edited + size)) == 0;
}

static int update_bundle(const Certificates *installed, const Certificates *wanted, Error *error) {
        scoped_free char *old = NULL;
        int r = file_read(TRUST_BUNDLE, ETC_FILE_BYTES_MAX, &old, NULL, error);
        if (r < 0 && r != -ENOENT)
                return r;
        scoped_free char *edited = bundle_edit(old ? old : "", installed, wanted);
        if (streq(old, edited) || (old && bundle_append(old, edited)))
                return 0;
        return etc_write(TRUST_BUNDLE, edited, strlen(edited), 0644, error);
}

static int source_set(const Certificate *certificate, bool present, Error *error) {
        scoped_free char *source = xasprintf(SOURCES "/%s.crt", certificate->name);
        scoped_free char *link = xasprintf(TRUST_FOLDER "/%s.pem", certificate->name);
        if (!present) {
                unlink(link);
                unlink(source);
                return 0;
        }
        int r = etc_write(source, certificate->pem, strlen(certificate->pem), 0644, error);
        if (r == 0 && symlink(source, link) < 0 && errno != EEXIST)
                return error_system(error, errno, "cannot make %s", link);
        return r;
}

/* The bundle comes first: the sources are the record of what must be taken out of it. */
static int update_system(const Certificates *wanted, Error *error) {
        scoped_certificates installed = { 0 };
        installed_read(&installed);
        int r = update_bundle(&installed, wanted, error);
        mkdir(SOURCES, 0755);
        for (size_t i = 0; r == 0 && i < installed.count; i++)
                if (!certificates_have(wanted, installed.items[i].name))
                        r = source_set(&installed.items[i], false, error);
        for (size_t i = 0; r == 0 && i < wanted->count; i++)
                r = source_set(&wanted->items[i], true, error);
        return r;
}

static int update_java(const Certificates *wanted, Error *error) {
        scoped_free char *store = NULL;
        size_t size;
        int r = file_read(JAVA_STORE, ETC_FILE_BYTES_MAX, &store, &size, error);
        if (r < 0)
                return r == -ENOENT ? 0 : r;

        scoped(evbuffer_free) struct evbuffer *edited = must(evbuffer_new());
        r = keystore_edit((const uint8_t *)store, size, wanted, edited, error);
        if (r <= 0)
                return r < 0 ? error_prefix(error, "cannot change " JAVA_STORE) : 0;
        return etc_write(JAVA_STORE, evbuffer_pullup(edited, -1), evbuffer_get_length(edited), 0644, error);
}

static int update_sudo(Error *error) {
        scoped(evbuffer_free) struct evbuffer *text = must(evbuffer_new());
        for (const char *const *variable = trust_variables; *variable; variable++)
                evbuffer_add_printf(text, "Defaults env_keep += %s\n", *variable);
        return etc_write(SUDO_SETTINGS, evbuffer_pullup(text, -1), evbuffer_get_length(text), 0440, error);
}

void trust_install(const char *ca, const char *extra) {
        scoped_certificates wanted = { 0 };
        certificates_add(&wanted, ca);
        certificates_add(&wanted, extra);

        Error error;
        if (update_system(&wanted, &error) < 0)
                log_warning("%s", error.message);
        if (update_java(&wanted, &error) < 0)
                log_warning("%s", error.message);
        if (update_sudo(&error) < 0)
                log_warning("%s", error.message);
}
