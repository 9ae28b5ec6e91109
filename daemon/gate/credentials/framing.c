#include "daemon/gate/credentials/framing.h"

#include <string.h>

FramingKind framing_of(const Head *response) {
        const char *type = head_get(response, "content-type");
        if (response->status == 101)
                return FRAMING_WEBSOCKET;
        if (!type || starts_with(type, "application/grpc-web-text"))
                return FRAMING_NONE;
        if (starts_with(type, "application/grpc") || starts_with(type, "application/connect+"))
                return FRAMING_GRPC;
        return starts_with(type, "application/vnd.amazon.eventstream") ? FRAMING_AWS_EVENTS : FRAMING_NONE;
}

static uint64_t big_endian(const uint8_t *bytes, size_t size) {
        uint64_t number = 0;
        for (size_t i = 0; i < size; i++)
                number = number << 8 | bytes[i];
        return number;
}

/* Returns whether the header is whole. A server's WebSocket frames have no masking key. */
static bool header_read(const Framing *framing, uint64_t *left) {
        const uint8_t *header = framing->header;
        size_t size = framing->header_size;
        if (framing->kind == FRAMING_GRPC) {
                *left = big_endian(header + 1, 4);
                return size == 5;
        }
        if (framing->kind == FRAMING_AWS_EVENTS) {
                *left = MAX(big_endian(header, 4), 4) - 4;
                return size == 4;
        }
        uint8_t length = header[1] & 0x7f;
        size_t extended = length == 127 ? 8 : length == 126 ? 2 : 0;
        *left = extended ? big_endian(header + 2, extended) : length;
        return size == 2 + extended;
}

bool framing_advance(Framing *framing, const uint8_t *bytes, size_t size) {
        if (framing->kind == FRAMING_NONE)
                return false;

        for (size_t i = 0; i < size;) {
                uint64_t skipped = MIN(framing->left, size - i), left;
                framing->left -= skipped;
                i += skipped;
                if (i == size)
                        break;
                framing->header[framing->header_size++] = bytes[i++];
                if (header_read(framing, &left)) {
                        framing->left = left;
                        framing->header_size = 0;
                }
        }
        return framing->left == 0 && framing->header_size == 0;
}
