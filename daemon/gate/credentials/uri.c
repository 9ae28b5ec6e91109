#include "daemon/gate/credentials/uri.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>

int uri_escape_value(const char *text) {
        if (text[0] != '%' || !isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
                return -1;
        return OPENSSL_hexchar2int((uint8_t)text[1]) << 4 | OPENSSL_hexchar2int((uint8_t)text[2]);
}

char *uri_decode(const char *text, size_t size, size_t *decoded_size) {
        char *decoded = xcalloc(size + 1, 1);
        size_t length = 0;
        for (size_t i = 0; i < size;) {
                int byte = size - i >= 3 ? uri_escape_value(text + i) : -1;
                decoded[length++] = byte < 0 ? text[i] : (char)byte;
                i += byte < 0 ? 1 : 3;
        }
        if (decoded_size)
                *decoded_size = length;
        return decoded;
}

char *uri_encode(const char *bytes, size_t size, const char *kept) {
        static const char digits[] = "0123456789ABCDEF";
        char *encoded = xcalloc(size + 1, 3), *end = encoded;
        for (size_t i = 0; i < size; i++) {
                uint8_t byte = (uint8_t)bytes[i];
                if (byte && (isalnum(byte) || strchr("-._~", byte) || strchr(kept, byte))) {
                        *end++ = bytes[i];
                } else {
                        *end++ = '%';
                        *end++ = digits[byte >> 4];
                        *end++ = digits[byte & 15];
                }
        }
        return encoded;
}

const char *uri_query(const char *target) {
        const char *mark = strchr(target, '?');
        return mark ? mark + 1 : "";
}

bool query_next(const char **query, const char *separators, QueryPair *pair) {
        const char *start = *query + strspn(*query, separators);
        const char *end = start + strcspn(start, separators);
        const char *equals = memchr(start, '=', (size_t)(end - start));
        pair->name = start;
        pair->name_size = (size_t)((equals ? equals : end) - start);
        pair->value = equals ? equals + 1 : end;
        pair->value_size = (size_t)(end - pair->value);
        *query = end;
        return end > start;
}

char *name_fold(const char *name) {
        char *folded = xcalloc(strlen(name) + 1, 1);
        for (char *end = folded; *name; name++)
                if (isalnum((uint8_t)*name))
                        *end++ = (char)tolower((uint8_t)*name);
        return folded;
}

char *query_name_fold(const QueryPair *pair) {
        scoped_free char *name = uri_decode(pair->name, pair->name_size, NULL);
        return name_fold(name);
}

char *base64_encode(const void *bytes, size_t size) {
        char *encoded = xcalloc(size / 3 + 2, 4);
        EVP_EncodeBlock((uint8_t *)encoded, bytes, (int)size);
        return encoded;
}

char *base64_decode_text(const char *encoded) {
        scoped_free char *text = xcalloc(strlen(encoded) + 1, 1);
        if (EVP_DecodeBlock((uint8_t *)text, (const uint8_t *)encoded, (int)strlen(encoded)) < 0)
                return NULL;
        scoped_free char *again = base64_encode(text, strlen(text));
        return streq(again, encoded) ? ptr_move(&text) : NULL;
}
