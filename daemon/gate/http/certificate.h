/* The certificates that the gate shows its guest in place of an origin's. */
#pragma once

#include <openssl/types.h>

#include "proto/util.h"

/* For a valid host name or address, with the public half of `key`. Returns NULL, with OpenSSL's error set, if the CA
 * cannot sign. */
X509 *certificate_make(X509 *ca, EVP_PKEY *ca_key, EVP_PKEY *key, const char *host);
