/* The guest's side of the network: its card, its name server, the CAs that it trusts, and git's settings. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod network_methods[];
