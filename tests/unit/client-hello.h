/* The least of a TLS ClientHello that the gate reads. */
#pragma once

#include <string.h>

#include "proto/util.h"

typedef struct Hello {
        uint8_t bytes[2048];
        size_t size;
} Hello;

static inline void hello_put(Hello *hello, size_t number, size_t width) {
        while (width-- > 0)
                hello->bytes[hello->size++] = (uint8_t)(number >> 8 * width);
}

/* It has `copies` of the extension that names the server, and is cut into records of `record_size`. */
static inline Hello client_hello(const char *name, size_t copies, size_t record_size) {
        size_t length = strlen(name), extensions = copies * (9 + length);
        Hello message = { { 1 }, 1 }, records = { 0 };
        hello_put(&message, 40 + extensions, 3);
        message.size += 38; /* version, random, and three empty lists */
        hello_put(&message, extensions, 2);
        for (size_t i = 0; i < copies; i++) {
                hello_put(&message, 5 + length, 4);
                hello_put(&message, 3 + length, 2);
                hello_put(&message, length, 3);
                memcpy(message.bytes + message.size, name, length);
                message.size += length;
        }

        for (size_t i = 0; i < message.size; i++) {
                if (i % record_size == 0) {
                        hello_put(&records, 0x160301, 3);
                        hello_put(&records, MIN(record_size, message.size - i), 2);
                }
                hello_put(&records, message.bytes[i], 1);
        }
        return records;
}
