/* The MCP server's connection to the guest agent, which passes calls on to the host. It is made on first use, and again
 * after it has ended. Its end withdraws the requests that were made on it. */
#pragma once

#include "proto/rpc.h"

typedef struct Uplink {
        struct event_base *loop;
        const char *socket;
        RpcPeer *peer;
} Uplink;

/* As rpc_call(). Returns NULL, and `done` will not run, if the guest agent cannot be reached. */
RpcPending *uplink_call(Uplink *uplink, const char *method, json_t *params, uint64_t timeout_ms, RpcDone *done,
                        void *userdata, Error *error);
void uplink_close(Uplink *uplink);
