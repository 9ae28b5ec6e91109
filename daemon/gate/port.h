/* Connections that sbxd has accepted on the host's loopback, on their way to a server in the guest. */
#pragma once

#include "daemon/gate/gate.h"

/* port.serve, port.attach and port.keep, for sbxd. */
extern const RpcMethod port_methods[];
