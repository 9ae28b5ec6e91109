#include "guest-agent/ring.h"

void ring_add(Ring *ring, Block *block) {
        block_add_to(block, ring->frames);
        ring->payload_bytes += block_payload_bytes(block);
}

void ring_trim(Ring *ring, size_t max) {
        uint8_t header[FRAME_HEADER_BYTES];
        size_t size;
        while ((ring->payload_bytes > max || evbuffer_get_length(ring->frames) > 2 * max) &&
               frame_next(ring->frames, &header[0], &size) > 0) {
                size_t dropped = ring->payload_bytes > max ? MIN(size, ring->payload_bytes - max) : size;
                evbuffer_drain(ring->frames, dropped);
                ring->payload_bytes -= dropped;
                if (dropped < size) {
                        frame_header(header, header[0], size - dropped);
                        evbuffer_prepend(ring->frames, header, sizeof(header));
                }
        }
}

void buffer_copy(struct evbuffer *source, struct evbuffer *target) {
        int count = evbuffer_peek(source, -1, NULL, NULL, 0);
        scoped_free struct evbuffer_iovec *parts = xcalloc((size_t)count, sizeof(*parts));
        evbuffer_peek(source, -1, NULL, parts, count);
        for (int i = 0; i < count; i++)
                evbuffer_add(target, parts[i].iov_base, parts[i].iov_len);
}
