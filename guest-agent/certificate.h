/* The certificates in a PEM text, and edits to a bundle of them. */
#pragma once

#include "proto/util.h"

#define CERTIFICATE_PREFIX "sbx-gate-"
#define CERTIFICATE_DIGITS 16

typedef struct Certificate {
        char name[sizeof(CERTIFICATE_PREFIX) + CERTIFICATE_DIGITS]; /* from its fingerprint */
        char *pem;                                                  /* with Unix line ends */
        uint8_t *der;
        size_t der_size;
} Certificate;

typedef struct Certificates {
        Certificate *items;
        size_t count;
} Certificates;

/* Passes over those that the list has already, and whatever else the text holds. */
void certificates_add(Certificates *list, const char *text);
bool certificates_have(const Certificates *list, const char *name);
void certificates_clear(Certificates *list);
#define scoped_certificates __attribute__((cleanup(certificates_clear))) Certificates

/* `bundle` with `wanted` in the place of `installed`. A certificate that the bundle also has from elsewhere is in it
 * twice, as update-ca-certificates would have it, and so stays when ours goes. */
char *bundle_edit(const char *bundle, const Certificates *installed, const Certificates *wanted);
