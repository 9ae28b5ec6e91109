/* Reads one HTTP/1 message at a time, with llhttp. The message is written anew from what was read, and one whose length
 * two parsers might judge differently is refused, so the other side never sees the sender's own framing. */
#pragma once

#include <event2/buffer.h>
#include <llhttp.h>

#include "daemon/gate/http/head.h"
#include "proto/error.h"

typedef struct Reader {
        llhttp_t parser;
        bool answers_head; /* set by the caller: the response has no body, whatever it says */

        bool begun, has_head, complete;
        Head head, trailers;
        unsigned minor_version;
        bool chunked, until_close, keep_alive;
        struct evbuffer *body; /* without framing; the caller drains it */

        char *text; /* the target, reason or field being read */
        size_t text_size, text_capacity, name_size;
        size_t head_bytes;
        size_t idle_bytes; /* since the last that belonged to a body */
        int fault_code;
        const char *fault;
} Reader;

/* The reader must not move afterwards. */
void reader_init(Reader *reader, llhttp_type_t type);
void reader_destroy(Reader *reader);
/* Forgets the message, to read the next. */
void reader_reset(Reader *reader);

/* Returns how many bytes it took, which is all unless the message is complete. -E2BIG: the head is too long. */
ssize_t reader_feed(Reader *reader, const char *data, size_t size, Error *error);
