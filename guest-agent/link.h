/* The agent's end of the channel to the gate, over vsock or virtio-serial. The host dials, and dials again. */
#pragma once

#include "proto/rpc.h"

void link_start(void);
bool link_uses_vsock(void);
/* NULL while the channel is down. */
RpcPeer *link_peer(void);
/* Takes over `params`. Dropped while the channel is down. */
void link_notify(const char *method, json_t *params);
