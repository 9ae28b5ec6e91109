/* Percent-encoding, queries and base64. */
#pragma once

#include "proto/util.h"

/* The byte that "%XX" at the start of `text` stands for, or -1. */
int uri_escape_value(const char *text);
/* A '%' that starts no escape stays. The result may hold NULs, so `decoded_size`, which is optional, tells its length.
 */
char *uri_decode(const char *text, size_t size, size_t *decoded_size);
/* Escapes all but letters, digits, "-._~" and the characters in `kept`. */
char *uri_encode(const char *bytes, size_t size, const char *kept);

typedef struct QueryPair {
        const char *name, *value; /* as sent, and not terminated */
        size_t name_size, value_size;
} QueryPair;

/* What follows the '?' of a request's target, or "". */
const char *uri_query(const char *target);
/* Takes the next pair that is not empty. */
bool query_next(const char **query, const char *separators, QueryPair *pair);

/* A name's letters and digits, in lower case. Servers differ in which punctuation they take for which. */
char *name_fold(const char *name);
/* The same for a pair's name, once it is decoded. */
char *query_name_fold(const QueryPair *pair);

char *base64_encode(const void *bytes, size_t size);
/* NULL unless this is the one spelling, with padding, of a text without NUL. */
char *base64_decode_text(const char *encoded);
