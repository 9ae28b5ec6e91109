/* A store is a magic number, a version, a count, the entries, and a SHA-1 of the password and all of that. An entry is
 * a tag, an alias, a date and a certificate, or a key with its chain. Numbers are big-endian. */
#include "guest-agent/keystore.h"

#include <sha1.h>
#include <string.h>

#define MAGIC 0xfeedfeed
#define VERSION 2
#define HEADER_BYTES 12
#define TAG_KEY 1
#define TAG_TRUSTED 2
/* The usual password in UTF-16, and the format's fixed salt. */
#define DIGEST_START "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"
/* What Debian's own hook calls a file of /etc/ssl/certs, so that it and we find each other's entries. */
#define ALIAS_PREFIX "debian:"
#define ALIAS_SUFFIX ".pem"

typedef struct Reader {
        const uint8_t *at, *end;
        bool failed;
} Reader;

static void skip(Reader *reader, size_t size) {
        reader->failed |= size > (size_t)(reader->end - reader->at);
        reader->at = reader->failed ? reader->end : reader->at + size;
}

static uint32_t read_number(Reader *reader, size_t size) {
        const uint8_t *start = reader->at;
        uint32_t number = 0;
        skip(reader, size);
        for (size_t i = 0; i < size && !reader->failed; i++)
                number = number << 8 | start[i];
        return number;
}

/* Returns the alias. */
static char *read_entry(Reader *reader) {
        uint32_t tag = read_number(reader, 4), length = read_number(reader, 2), certificates = 1;
        const char *alias = (const char *)reader->at;
        skip(reader, length + 8);
        reader->failed |= tag != TAG_KEY && tag != TAG_TRUSTED;
        if (tag == TAG_KEY) {
                skip(reader, read_number(reader, 4));
                certificates = read_number(reader, 4);
        }
        for (; certificates > 0 && !reader->failed; certificates--) {
                skip(reader, read_number(reader, 2));
                skip(reader, read_number(reader, 4));
        }
        return must(strndup(alias, reader->failed ? 0 : length));
}

static void add_number(struct evbuffer *out, uint64_t number, size_t size) {
        while (size-- > 0)
                evbuffer_add(out, &(uint8_t){ (uint8_t)(number >> 8 * size) }, 1);
}

static void add_text(struct evbuffer *out, const char *text) {
        add_number(out, strlen(text), 2);
        evbuffer_add(out, text, strlen(text));
}

static void add_entry(struct evbuffer *out, const Certificate *certificate) {
        scoped_free char *alias = xasprintf(ALIAS_PREFIX "%s" ALIAS_SUFFIX, certificate->name);
        add_number(out, TAG_TRUSTED, 4);
        add_text(out, alias);
        add_number(out, now_realtime_ms(), 8);
        add_text(out, "X.509");
        add_number(out, certificate->der_size, 4);
        evbuffer_add(out, certificate->der, certificate->der_size);
}

static void digest_of(const uint8_t *data, size_t size, uint8_t digest[SHA1_DIGEST_LENGTH]) {
        SHA1_CTX context;
        SHA1Init(&context);
        SHA1Update(&context, (const uint8_t *)DIGEST_START, sizeof(DIGEST_START) - 1);
        SHA1Update(&context, data, size);
        SHA1Final(digest, &context);
}

/* Puts the count in its place, and the digest at the end. */
static void finish(struct evbuffer *out, size_t count) {
        uint8_t *data = must(evbuffer_pullup(out, -1)), digest[SHA1_DIGEST_LENGTH];
        for (size_t i = 0; i < 4; i++)
                data[HEADER_BYTES - 1 - i] = (uint8_t)(count >> 8 * i);
        digest_of(data, evbuffer_get_length(out), digest);
        evbuffer_add(out, digest, sizeof(digest));
}

int keystore_edit(const uint8_t *store, size_t size, const Certificates *wanted, struct evbuffer *out, Error *error) {
        Reader reader = { store, store + size };
        if (read_number(&reader, 4) != MAGIC || read_number(&reader, 4) != VERSION)
                return error_set(error, EINVAL, NULL, "it is not in the JKS format");
        size_t count = read_number(&reader, 4), ours = 0, current = 0;
        evbuffer_add(out, store, (size_t)(reader.at - store));

        for (size_t i = 0; i < count && !reader.failed; i++) {
                const uint8_t *start = reader.at;
                scoped_free char *alias = read_entry(&reader);
                if (!starts_with(alias, ALIAS_PREFIX CERTIFICATE_PREFIX)) {
                        evbuffer_add(out, start, (size_t)(reader.at - start));
                        continue;
                }
                alias[strcspn(alias, ".")] = '\0';
                ours++;
                current += certificates_have(wanted, alias + strlen(ALIAS_PREFIX));
        }
        if (reader.failed || reader.end - reader.at != SHA1_DIGEST_LENGTH)
                return error_set(error, EINVAL, NULL, "it is damaged");
        if (ours == wanted->count && current == ours)
                return 0;

        uint8_t digest[SHA1_DIGEST_LENGTH];
        digest_of(store, size - sizeof(digest), digest);
        if (memcmp(digest, reader.at, sizeof(digest)) != 0)
                return error_set(error, EINVAL, NULL, "it is damaged, or has a password of its own");
        for (size_t i = 0; i < wanted->count; i++)
                add_entry(out, &wanted->items[i]);
        finish(out, count - ours + wanted->count);
        return 1;
}
