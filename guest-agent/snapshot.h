/* The guest's part in snapshots and clones: flushing before its disks are copied, and a new identity afterwards. */
#pragma once

#include "proto/rpc.h"

extern const RpcMethod snapshot_methods[];
