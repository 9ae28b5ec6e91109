#include "daemon/gate/net/sniff.h"

#include <ctype.h>
#include <string.h>

#include "daemon/gate/net/reader.h"
#include "proto/limits.h"

#define RECORD_FIRST_TYPE 20
#define RECORD_HANDSHAKE 22
#define RECORD_LAST_TYPE 24
#define RECORD_BYTES (16 * KIB)
#define TLS_MAJOR_VERSION 3
#define CLIENT_HELLO 1
#define VERSION_AND_RANDOM_BYTES 34
#define EXTENSION_SERVER_NAME 0
#define NAME_TYPE_HOST 0
#define HTTP2_SETTINGS 4

#define MALFORMED "its TLS ClientHello is malformed"

/* Anything but exactly one name is a fault, since a server might choose another of them than we do. */
static const char *read_server_name(Reader extension, char name[HOST_SIZE]) {
        Reader list = reader_vector(&extension, 2);
        uint32_t type = reader_number(&list, 1);
        Reader untrusted = reader_vector(&list, 2);
        if (name[0] || list.failed || list.left > 0 || extension.left > 0 || type != NAME_TYPE_HOST)
                return MALFORMED;

        size_t size = untrusted.left - (untrusted.left > 0 && untrusted.next[untrusted.left - 1] == '.');
        char lower[HOST_SIZE] = "";
        for (size_t i = 0; i < size && i < HOST_SIZE - 1; i++)
                lower[i] = (char)tolower(untrusted.next[i]);
        if (strlen(lower) != size || !host_is_valid(lower))
                return "its TLS server name is not a host name";
        memcpy(name, lower, HOST_SIZE);
        return NULL;
}

static const char *read_client_hello(Reader hello, char name[HOST_SIZE]) {
        reader_take(&hello, VERSION_AND_RANDOM_BYTES);
        reader_vector(&hello, 1); /* session */
        reader_vector(&hello, 2); /* ciphers */
        reader_vector(&hello, 1); /* compression */
        Reader extensions = hello.left > 0 ? reader_vector(&hello, 2) : hello;
        if (hello.failed || hello.left > 0)
                return MALFORMED;

        const char *fault = NULL;
        while (!fault && extensions.left > 0) {
                uint32_t type = reader_number(&extensions, 2);
                Reader extension = reader_vector(&extensions, 2);
                if (extension.failed)
                        fault = MALFORMED;
                else if (type == EXTENSION_SERVER_NAME)
                        fault = read_server_name(extension, name);
        }
        return fault;
}

/* A ClientHello may be cut into records anywhere. */
static Sniffed sniff_tls(Reader records) {
        Sniffed sniffed = { PROTOCOL_TLS };
        uint8_t joined[LIMIT_GREETING_BYTES];
        for (size_t size = 0;;) {
                uint32_t type = reader_number(&records, 1), version = reader_number(&records, 2);
                uint32_t length = reader_number(&records, 2);
                if (!records.failed && (type != RECORD_HANDSHAKE || version >> 8 != TLS_MAJOR_VERSION || length == 0 ||
                                        length > RECORD_BYTES))
                        return (Sniffed){ PROTOCOL_TLS, .fault = MALFORMED };
                Reader record = reader_take(&records, length);
                if (record.failed)
                        return (Sniffed){ PROTOCOL_TLS, SNIFF_PARTIAL };
                memcpy(joined + size, record.next, record.left);
                size += record.left;

                Reader handshake = { joined, size };
                if (reader_number(&handshake, 1) != CLIENT_HELLO)
                        return (Sniffed){ PROTOCOL_TLS, .fault = MALFORMED };
                Reader hello = reader_vector(&handshake, 3);
                if (!hello.failed) {
                        sniffed.fault = read_client_hello(hello, sniffed.server_name);
                        return sniffed;
                }
        }
}

static bool is_token(uint8_t byte) {
        return isalnum(byte) || (byte && strchr("!#$%&'*+-.^_`|~", byte));
}

static bool starts_with_common_method(const uint8_t *line, size_t size) {
        static const char *const methods[] = { "GET ",     "HEAD ",    "POST ",  "PUT ",   "DELETE ",
                                               "CONNECT ", "OPTIONS ", "TRACE ", "PATCH ", "PRI " };
        for (size_t i = 0; i < N_ELEMENTS(methods); i++)
                if (size >= strlen(methods[i]) && memcmp(line, methods[i], strlen(methods[i])) == 0)
                        return true;
        return false;
}

/* Wider than the grammar, so that whatever a lenient server might take for a request meets the gate's strict parser.
 * The version is what tells it from the commands of Redis, memcached and their like. */
static Sniffed sniff_text(const uint8_t *bytes, size_t size) {
        size_t start = 0;
        while (start < size && isspace(bytes[start]))
                start++;
        size_t i = start;
        while (i < size && is_token(bytes[i]))
                i++;
        if (i < size && !isspace(bytes[i]))
                return (Sniffed){ PROTOCOL_OTHER };

        for (; i < size; i++) {
                if (bytes[i] == '\n')
                        return (Sniffed){ PROTOCOL_OTHER };
                if (isspace(bytes[i]) && size - i > 5 && strncasecmp((const char *)bytes + i + 1, "HTTP/", 5) == 0)
                        return (Sniffed){ PROTOCOL_HTTP };
        }
        return (Sniffed){ PROTOCOL_HTTP,
                          starts_with_common_method(bytes + start, size - start) ? SNIFF_PARTIAL : SNIFF_POSSIBLE };
}

Sniffed sniff_client(const uint8_t *bytes, size_t size) {
        if (size == 0)
                return (Sniffed){ PROTOCOL_OTHER, SNIFF_POSSIBLE };
        if (bytes[0] < RECORD_FIRST_TYPE || bytes[0] > RECORD_LAST_TYPE)
                return sniff_text(bytes, size);
        if (size == 1)
                return (Sniffed){ PROTOCOL_TLS, bytes[0] == RECORD_HANDSHAKE ? SNIFF_PARTIAL : SNIFF_POSSIBLE };
        if (bytes[1] != TLS_MAJOR_VERSION)
                return (Sniffed){ PROTOCOL_OTHER };
        return sniff_tls((Reader){ bytes, MIN(size, LIMIT_GREETING_BYTES) });
}

bool sniff_http2_server(const uint8_t *bytes, size_t size) {
        Reader frame = { bytes, size };
        uint32_t length = reader_number(&frame, 3), type = reader_number(&frame, 1), flags = reader_number(&frame, 1);
        return reader_number(&frame, 4) == 0 && !frame.failed && length % 6 == 0 && type == HTTP2_SETTINGS &&
               flags == 0;
}
