/* Files in the guest that sbxd writes, for as long as the user has not made them their own. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod managed_methods[];
