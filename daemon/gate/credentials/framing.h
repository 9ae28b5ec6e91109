/* Follows the messages of a response that is a stream of them, only to know where one ends. */
#pragma once

#include "daemon/gate/http/head.h"

typedef enum FramingKind {
        FRAMING_NONE,
        FRAMING_WEBSOCKET,
        FRAMING_GRPC,       /* a flag byte, then the payload's length */
        FRAMING_AWS_EVENTS, /* the whole message's length */
} FramingKind;

typedef struct Framing {
        FramingKind kind;
        uint8_t header[10];
        size_t header_size; /* read so far */
        uint64_t left;      /* of the current message, after its header */
} Framing;

FramingKind framing_of(const Head *response);
/* Returns whether these bytes end where a message ends. */
bool framing_advance(Framing *framing, const uint8_t *bytes, size_t size);
