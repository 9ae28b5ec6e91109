/* Seals JSON with AES-256-GCM, under a key that is kept beside the database and not in it. A copy of the database alone
 * thus gives away no secret. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

typedef struct SealKey {
        uint8_t bytes[32];
} SealKey;

/* Blocks. Makes the key file unless it is there. */
int seal_key_load(const char *path, SealKey *key, Error *error);

/* `label` is authenticated with the content, so that a sealed value cannot be moved to another row. The result is the
 * nonce, the ciphertext and the tag, in hex. */
char *seal(const SealKey *key, const char *label, const json_t *content);
int unseal(const SealKey *key, const char *label, const char *sealed, json_t **content, Error *error);
