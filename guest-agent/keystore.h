/* Java's trust store, in the JKS format that Debian keeps it in. Starting keytool would add seconds to a boot. */
#pragma once

#include <event2/buffer.h>

#include "guest-agent/certificate.h"
#include "proto/error.h"

/* Puts `wanted` in the place of the certificates that came this way before. Returns 1 with the new store in the empty
 * `out`, or 0 if the store needs no change. */
int keystore_edit(const uint8_t *store, size_t size, const Certificates *wanted, struct evbuffer *out, Error *error);
