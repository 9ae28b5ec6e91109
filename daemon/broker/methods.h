/* All that sbxd can ask of a broker, as proto/broker.h lists it. */
#pragma once

#include "proto/rpc.h"

/* The peer's userdata is a bool, which the hello sets. */
extern const RpcMethod broker_methods[];
