/* Takes a guest's bytes apart without ever reading beyond them. Once a read has failed, all later ones give nothing, so
 * a parser need only look at `failed` before it trusts what it has. */
#pragma once

#include "proto/util.h"

typedef struct Reader {
        const uint8_t *next;
        size_t left;
        bool failed;
} Reader;

static inline Reader reader_take(Reader *reader, size_t size) {
        if (reader->failed || size > reader->left) {
                *reader = (Reader){ .next = reader->next, .failed = true };
                return *reader;
        }
        Reader part = { reader->next, size };
        reader->next += size;
        reader->left -= size;
        return part;
}

/* Big-endian, of at most four bytes. */
static inline uint32_t reader_number(Reader *reader, size_t width) {
        Reader bytes = reader_take(reader, width);
        uint32_t number = 0;
        for (size_t i = 0; i < bytes.left; i++)
                number = number << 8 | bytes.next[i];
        return number;
}

/* A length of `width` bytes, and then that many bytes. */
static inline Reader reader_vector(Reader *reader, size_t width) {
        return reader_take(reader, reader_number(reader, width));
}
