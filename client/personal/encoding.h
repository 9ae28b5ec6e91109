/* Small conversions of text. Each gives a new string. */
#pragma once

#include "proto/util.h"

char *encode_base64(const void *bytes, size_t size);
char *encode_base64url(const void *bytes, size_t size); /* without padding */
char *decode_base64(const char *text);                  /* NULL if it is not base64 */
char *digest_of(const void *bytes, size_t size);        /* SHA-256, in hex */
/* The first `length` bytes, without the white space around them. */
char *trimmed_copy(const char *text, size_t length);
/* Only the letters and digits, in lower case: "API_KEY", "apiKey" and "api-key" become one. */
char *folded_copy(const char *text, size_t length);
const char *skip_byte_order_mark(const char *text);
