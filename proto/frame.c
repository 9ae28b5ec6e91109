#include "proto/frame.h"

#include <assert.h>
#include <string.h>

#include "proto/limits.h"

void frame_header(uint8_t header[FRAME_HEADER_BYTES], FrameType type, size_t size) {
        assert(size <= LIMIT_FRAME_BYTES);
        const uint8_t bytes[] = { type, (uint8_t)(size >> 24), (uint8_t)(size >> 16), (uint8_t)(size >> 8),
                                  (uint8_t)size };
        memcpy(header, bytes, sizeof(bytes));
}

void frame_add(struct evbuffer *out, FrameType type, const void *payload, size_t size) {
        uint8_t header[FRAME_HEADER_BYTES];
        frame_header(header, type, size);
        evbuffer_add(out, header, sizeof(header));
        if (size > 0)
                evbuffer_add(out, payload, size);
}

void frame_add_from(struct evbuffer *out, FrameType type, struct evbuffer *source, size_t size) {
        struct evbuffer_iovec room;
        if (evbuffer_reserve_space(out, (ev_ssize_t)(FRAME_HEADER_BYTES + size), &room, 1) != 1)
                abort();
        frame_header(room.iov_base, type, size);
        evbuffer_remove(source, (uint8_t *)room.iov_base + FRAME_HEADER_BYTES, size);
        room.iov_len = FRAME_HEADER_BYTES + size;
        evbuffer_commit_space(out, &room, 1);
}

void frame_add_json(struct evbuffer *out, FrameType type, const json_t *payload) {
        scoped_free char *text = must(json_dumps(payload, JSON_COMPACT));
        frame_add(out, type, text, strlen(text));
}

void frame_add_error(struct evbuffer *out, const Error *error) {
        json_auto_t *payload = json_pack("{ss ss ss}", "kind", error_kind(error->code), "message", error->message,
                                         "hint", error->hint);
        frame_add_json(out, FRAME_ERROR, payload);
}

int frame_next(struct evbuffer *in, uint8_t *type, size_t *size) {
        uint8_t header[FRAME_HEADER_BYTES];
        if (evbuffer_copyout(in, header, sizeof(header)) < (ev_ssize_t)sizeof(header))
                return 0;

        size_t length = (size_t)header[1] << 24 | (size_t)header[2] << 16 | (size_t)header[3] << 8 | header[4];
        if (length > LIMIT_FRAME_BYTES)
                return -EMSGSIZE;
        if (evbuffer_get_length(in) < sizeof(header) + length)
                return 0;

        evbuffer_drain(in, sizeof(header));
        *type = header[0];
        *size = length;
        return 1;
}
