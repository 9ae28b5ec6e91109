/* Tells from the first bytes that a guest sends which protocol it speaks, and for TLS, which server it names. */
#pragma once

#include "proto/rule.h"

typedef enum Protocol {
        PROTOCOL_OTHER,
        PROTOCOL_TLS,
        PROTOCOL_HTTP,
} Protocol;

typedef enum Certainty {
        SNIFF_DONE,
        SNIFF_PARTIAL,  /* it is that protocol, and more must come */
        SNIFF_POSSIBLE, /* it may yet become that protocol, or be all that another sends before it wants an answer */
} Certainty;

typedef struct Sniffed {
        Protocol protocol;
        Certainty certainty;
        const char *fault;           /* set if it is malformed TLS */
        char server_name[HOST_SIZE]; /* a valid host, or empty if it names none */
} Sniffed;

/* `size` is at most LIMIT_GREETING_BYTES. */
Sniffed sniff_client(const uint8_t *bytes, size_t size);
/* Whether a server that speaks first begins with the settings of HTTP/2. */
bool sniff_http2_server(const uint8_t *bytes, size_t size);
