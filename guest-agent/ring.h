/* The newest output of a session, as frames. */
#pragma once

#include "guest-agent/block.h"

typedef struct Ring {
        struct evbuffer *frames;
        size_t payload_bytes;
} Ring;

void ring_add(Ring *ring, Block *block);
/* Drops the oldest output beyond `max` bytes. Frames of a few bytes each are dropped sooner, to bound the memory. */
void ring_trim(Ring *ring, size_t max);
/* Appends the bytes of `source` to `target`, and leaves `source` as it is. */
void buffer_copy(struct evbuffer *source, struct evbuffer *target);
