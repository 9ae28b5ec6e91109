/* folder.wake: has the kernel tell watchers of files that the host has saved. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod wake_methods[];
