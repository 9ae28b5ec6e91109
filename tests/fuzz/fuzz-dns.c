/* A DNS query, and the answer to it. */
#include <assert.h>
#include <string.h>

#include "daemon/gate/net/dns.h"
#include "proto/rule.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        DnsQuery query;
        DnsCode code = dns_parse(data, size, &query);
        assert(code != DNS_OK || (strlen(query.name) < HOST_SIZE && !strpbrk(query.name, "\\@\r\n ")));
        if (!query.answerable)
                return 0;

        uint8_t answer[DNS_ANSWER_BYTES];
        size_t answer_size = dns_format(&query, code, code == DNS_OK, answer);
        assert(memcmp(answer, data, 2) == 0);

        /* Were an answer answered, two servers could keep each other busy for ever. */
        DnsQuery echo;
        dns_parse(answer, answer_size, &echo);
        assert(!echo.answerable);
        return 0;
}
