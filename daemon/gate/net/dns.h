/* DNS messages (RFC 1035), as far as a server needs them that knows only IPv4 addresses. */
#pragma once

#include "proto/util.h"

#define DNS_NAME_BYTES 255
#define DNS_ANSWER_BYTES 512

typedef enum DnsCode {
        DNS_OK = 0,
        DNS_MALFORMED = 1,
        DNS_FAILED = 2,
        DNS_UNSUPPORTED = 4,
        DNS_REFUSED = 5,
} DnsCode;

typedef struct DnsQuery {
        bool answerable; /* otherwise it has no header, or is itself an answer */
        uint16_t id, flags;
        const uint8_t *question; /* points into the message */
        size_t question_size;    /* 0 unless it could be read */
        bool wants_address;
        char name[4 * DNS_NAME_BYTES]; /* in lower case. In one that is refused, odd bytes are written like \000. */
} DnsQuery;

/* DNS_OK means that `name` is a valid host name. DNS_REFUSED means that it is not. */
DnsCode dns_parse(const uint8_t *message, size_t size, DnsQuery *query);
/* Returns the size. An `address` of 0 gives an empty answer. */
size_t dns_format(const DnsQuery *query, DnsCode code, uint32_t address, uint8_t answer[DNS_ANSWER_BYTES]);
