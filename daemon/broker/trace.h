/* path.trace {paths} -> {places}: where absolute paths lead for the owner. The places are each symlink on the way, and
 * each path's end, whether or not it exists. Whoever can change one of them decides what the path means. */
#pragma once

#include "proto/rpc.h"

typedef struct TraceOrder {
        json_t *paths;
} TraceOrder;

extern const RpcField trace_fields[];
RpcHandler trace_paths;
