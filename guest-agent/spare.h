/* What only a guest does that was booted before there was a sandbox for it. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod spare_methods[];
