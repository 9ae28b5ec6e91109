#include "guest-agent/certificate.h"

#include <resolv.h>
#include <sha1.h>
#include <string.h>

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"

bool certificates_have(const Certificates *list, const char *name) {
        for (size_t i = 0; i < list->count; i++)
                if (streq(list->items[i].name, name))
                        return true;
        return false;
}

static void certificate_add(Certificates *list, const char *text, size_t length) {
        scoped_free char *base64 = xcalloc(length + 1, 1);
        for (size_t from = 0, to = 0; from < length; from++)
                if (text[from] != '\r')
                        base64[to++] = text[from];
        scoped_free uint8_t *der = xcalloc(length + 1, 1);
        int size = b64_pton(base64, der, length);
        if (size <= 0)
                return;

        char digits[SHA1_DIGEST_STRING_LENGTH];
        Certificate certificate = { .name = CERTIFICATE_PREFIX, .der_size = (size_t)size };
        memcpy(certificate.name + strlen(CERTIFICATE_PREFIX), SHA1Data(der, (size_t)size, digits), CERTIFICATE_DIGITS);
        if (certificates_have(list, certificate.name))
                return;
        certificate.pem = xasprintf(BEGIN "%s" END "\n", base64);
        certificate.der = ptr_move(&der);
        list->items = xreallocarray(list->items, list->count + 1, sizeof(Certificate));
        list->items[list->count++] = certificate;
}

void certificates_add(Certificates *list, const char *text) {
        while ((text = strstr(text, BEGIN))) {
                text += strlen(BEGIN);
                size_t length = strcspn(text, "-");
                if (starts_with(text + length, END))
                        certificate_add(list, text, length);
        }
}

void certificates_clear(Certificates *list) {
        for (size_t i = 0; i < list->count; i++) {
                free(list->items[i].pem);
                free(list->items[i].der);
        }
        free(list->items);
        *list = (Certificates){ 0 };
}

char *bundle_edit(const char *bundle, const Certificates *installed, const Certificates *wanted) {
        char *edited = xstrdup(bundle);
        for (size_t i = 0; i < installed->count; i++) {
                const Certificate *old = &installed->items[i];
                char *at = certificates_have(wanted, old->name) ? NULL : strstr(edited, old->pem);
                if (at)
                        memmove(at, at + strlen(old->pem), strlen(at + strlen(old->pem)) + 1);
        }
        for (size_t i = 0; i < wanted->count; i++) {
                const Certificate *new = &wanted->items[i];
                if (certificates_have(installed, new->name) && strstr(edited, new->pem))
                        continue;
                scoped_free char *start = edited;
                edited = xasprintf("%s%s%s", start, !start[0] || ends_with(start, "\n") ? "" : "\n", new->pem);
        }
        return edited;
}
