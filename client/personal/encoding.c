#include "client/personal/encoding.h"
#include "client/lazy/libcrypto.h"

#include <ctype.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

char *encode_base64(const void *bytes, size_t size) {
        char *text = xcalloc(size / 3 + 2, 4);
        EVP_EncodeBlock((uint8_t *)text, bytes, (int)size);
        return text;
}

char *encode_base64url(const void *bytes, size_t size) {
        char *text = encode_base64(bytes, size);
        text[strcspn(text, "=")] = '\0';
        for (char *c = text; *c; c++)
                *c = *c == '+' ? '-' : *c == '/' ? '_' : *c;
        return text;
}

char *decode_base64(const char *text) {
        scoped_free char *bytes = xcalloc(strlen(text) + 1, 1);
        return EVP_DecodeBlock((uint8_t *)bytes, (const uint8_t *)text, (int)strlen(text)) < 0 ? NULL
                                                                                               : ptr_move(&bytes);
}

char *digest_of(const void *bytes, size_t size) {
        uint8_t hash[SHA256_DIGEST_LENGTH];
        char *text = xcalloc(2 * sizeof(hash) + 1, 1);
        hex_encode(SHA256(bytes, size, hash), sizeof(hash), text);
        return text;
}

char *trimmed_copy(const char *text, size_t length) {
        for (; length > 0 && isspace((uint8_t)*text); length--)
                text++;
        while (length > 0 && isspace((uint8_t)text[length - 1]))
                length--;
        return must(strndup(text, length));
}

char *folded_copy(const char *text, size_t length) {
        char *folded = xcalloc(length + 1, 1), *end = folded;
        for (size_t i = 0; i < length; i++)
                if (isalnum((uint8_t)text[i]))
                        *end++ = (char)tolower((uint8_t)text[i]);
        return folded;
}

const char *skip_byte_order_mark(const char *text) {
        return starts_with(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text;
}
