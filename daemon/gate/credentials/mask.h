/* Overwrites echoes of secrets in a response with as many asterisks. */
#pragma once

#include <event2/buffer.h>

#include "daemon/gate/http/head.h"
#include "proto/error.h"

/* The spellings of one value that are looked for: itself, escaped for a URL or for JSON, and inside base64. */
typedef struct Echoes {
        char *texts[6];
        size_t count;
} Echoes;

void echoes_init(Echoes *echoes, const char *value);
void echoes_clear(Echoes *echoes);

typedef struct Mask Mask;

Mask *mask_new(void);
void mask_free(Mask *mask);
DEFINE_SCOPED(Mask, mask_free);

/* Both borrow their texts. Call them before the response begins. */
void mask_add(Mask *mask, const char *text);
void mask_add_echoes(Mask *mask, const Echoes *echoes);

/* Asks the origin for a response in which an echo can be seen: neither compressed nor in another character set. */
void mask_prepare_request(Head *request);
/* Fails if a final response's body is compressed all the same. */
int mask_check_response(const Head *response, Error *error);

void mask_head(Mask *mask, Head *response);
/* As exchange_response_body(). */
void mask_body(Mask *mask, struct evbuffer *in, struct evbuffer *out, bool end);
