/* Where the gate cannot be given the socket to the proxy, because it carries TLS or the proxy's login, a thread copies
 * between that socket and a new one. Such a connection ends with the broker. */
#pragma once

#include "daemon/broker/forward.h"
#include "daemon/broker/transfer.h"

/* Takes over both. `forward` is NULL for a tunnel. Returns the gate's end. */
int relay_start(Transfer *transfer, Forward *forward, Error *error);
