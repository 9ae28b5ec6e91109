#include "daemon/gate/net/dns.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "daemon/gate/net/reader.h"
#include "proto/rule.h"

#define HEADER_BYTES 12
#define LABEL_BYTES 63
#define FLAG_ANSWER 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define POINTER 0xc000
#define TYPE_A 1
#define CLASS_INTERNET 1
#define TTL_SECONDS 3600 /* an address never changes */

/* A dot inside a label is escaped too, or it would pass for the border between two. */
static char *append_label(char *end, Reader label) {
        for (size_t i = 0; i < label.left; i++) {
                uint8_t byte = label.next[i];
                if (byte > ' ' && byte < 0x7f && byte != '.' && byte != '\\')
                        *end++ = (char)tolower(byte);
                else
                        end += snprintf(end, sizeof("\\000"), "\\%03u", byte);
        }
        *end = '\0';
        return end;
}

/* The first name in a message has nothing to point back to, so compression is a fault. */
static bool read_name(Reader *reader, char *name) {
        size_t size = 1;
        for (char *end = name;;) {
                Reader label = reader_vector(reader, 1);
                if (label.left == 0)
                        return !label.failed;
                size += 1 + label.left;
                if (label.left > LABEL_BYTES || size > DNS_NAME_BYTES)
                        return false;
                if (end > name)
                        *end++ = '.';
                end = append_label(end, label);
        }
}

DnsCode dns_parse(const uint8_t *message, size_t size, DnsQuery *query) {
        Reader reader = { message, size };
        *query = (DnsQuery){ 0 };
        query->id = (uint16_t)reader_number(&reader, 2);
        query->flags = (uint16_t)reader_number(&reader, 2);
        uint32_t n_questions = reader_number(&reader, 2);
        reader_take(&reader, 6); /* the other sections, such as EDNS, are ignored */
        query->answerable = !reader.failed && !(query->flags & FLAG_ANSWER);
        if (query->answerable && (query->flags & FLAG_OPCODE))
                return DNS_UNSUPPORTED;
        if (!query->answerable || n_questions != 1 || !read_name(&reader, query->name))
                return DNS_MALFORMED;

        uint32_t type = reader_number(&reader, 2), class = reader_number(&reader, 2);
        if (reader.failed)
                return DNS_MALFORMED;
        query->question = message + HEADER_BYTES;
        query->question_size = (size_t)(reader.next - query->question);
        query->wants_address = type == TYPE_A && class == CLASS_INTERNET;
        return host_is_valid(query->name) && !host_is_address(query->name) ? DNS_OK : DNS_REFUSED;
}

static uint8_t *put_words(uint8_t *end, const uint32_t *words, size_t count) {
        for (size_t i = 0; i < count; i++) {
                *end++ = (uint8_t)(words[i] >> 8);
                *end++ = (uint8_t)words[i];
        }
        return end;
}

size_t dns_format(const DnsQuery *query, DnsCode code, uint32_t address, uint8_t answer[DNS_ANSWER_BYTES]) {
        uint32_t echoed = query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED);
        const uint32_t header[] = { query->id,
                                    FLAG_ANSWER | FLAG_RECURSION_AVAILABLE | echoed | code,
                                    query->question_size > 0,
                                    address != 0,
                                    0,
                                    0 };
        const uint32_t record[] = { POINTER | HEADER_BYTES, TYPE_A,        CLASS_INTERNET, 0, TTL_SECONDS,
                                    sizeof(address),        address >> 16, address };

        uint8_t *end = put_words(answer, header, N_ELEMENTS(header));
        if (query->question_size > 0)
                end = mempcpy(end, query->question, query->question_size);
        if (address)
                end = put_words(end, record, N_ELEMENTS(record));
        return (size_t)(end - answer);
}
