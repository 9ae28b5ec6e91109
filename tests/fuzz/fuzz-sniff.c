/* The first bytes of a connection. Where the packets happen to end must not change the verdict. */
#include <assert.h>

#include "daemon/gate/net/sniff.h"
#include "proto/limits.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        size = MIN(size, LIMIT_GREETING_BYTES);
        sniff_http2_server(data, size);
        Sniffed whole = sniff_client(data, size);
        assert(!whole.server_name[0] || host_is_valid(whole.server_name));

        for (size_t cut = 0; cut < size; cut += 1 + cut / 2) {
                Sniffed part = sniff_client(data, cut);
                assert(part.certainty != SNIFF_DONE ||
                       (whole.certainty == SNIFF_DONE && part.protocol == whole.protocol &&
                        streq(part.fault, whole.fault) && streq(part.server_name, whole.server_name)));
        }
        return 0;
}
