/* The mcp.* methods of proto/broker.h. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod broker_mcp_methods[];
