/* The binary frames that a connection carries after session.attach, session.output or port.connect: a type byte, a
 * 32-bit big-endian length, and that many bytes. A reader skips a type that it does not know. */
#pragma once

#include <event2/buffer.h>
#include <jansson.h>

#include "proto/error.h"
#include "proto/limits.h"

#define FRAME_HEADER_BYTES 5

typedef enum FrameType {
        /* From the client. */
        FRAME_INPUT = 1,
        FRAME_INPUT_END = 2, /* empty */
        FRAME_RESIZE = 3,    /* rows and columns, 16 bits each, big-endian */
        FRAME_SIGNAL = 4,    /* one byte: a Linux signal number, for the session's processes */
        FRAME_REDRAW = 5,    /* empty: asks for the screen and its modes again */
        /* To the client. EXIT or ERROR is the last. */
        FRAME_OUTPUT = 16,
        FRAME_ERROR_OUTPUT = 17,
        FRAME_EXIT = 18,       /* JSON: {"status": 0 to 255} */
        FRAME_ERROR = 19,      /* JSON: {"kind", "message", "hint"} */
        FRAME_OUTPUT_END = 20, /* empty: a port's server sends no more, but may still read */
} FrameType;

/* A payload that suits a sender with much to send: with its headers, it fits one allocation of 64 KiB. */
#define FRAME_BULK_BYTES (LIMIT_FRAME_BYTES - 256)

/* `size` must not pass LIMIT_FRAME_BYTES. */
void frame_header(uint8_t header[FRAME_HEADER_BYTES], FrameType type, size_t size);
void frame_add(struct evbuffer *out, FrameType type, const void *payload, size_t size);
/* Takes the payload from the front of `source`. It is copied, since moving libevent's blocks would let a sender pin a
 * large block with each small frame. */
void frame_add_from(struct evbuffer *out, FrameType type, struct evbuffer *source, size_t size);
void frame_add_json(struct evbuffer *out, FrameType type, const json_t *payload);
void frame_add_error(struct evbuffer *out, const Error *error);

/* Returns 1 and drains the header if a whole frame is there, which leaves its payload at the front of `in`;
 * 0 if more bytes are needed; -EMSGSIZE if the length passes LIMIT_FRAME_BYTES. */
int frame_next(struct evbuffer *in, uint8_t *type, size_t *size);
