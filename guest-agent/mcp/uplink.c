#include "guest-agent/mcp/uplink.h"

#include "proto/io.h"

void uplink_close(Uplink *uplink) {
        rpc_peer_free(ptr_move(&uplink->peer));
}

static void on_closed(RpcPeer *peer, const Error *why) {
        uplink_close(rpc_peer_userdata(peer));
}

RpcPending *uplink_call(Uplink *uplink, const char *method, json_t *params, uint64_t timeout_ms, RpcDone *done,
                        void *userdata, Error *error) {
        static const RpcPeerSpec spec = { .closed = on_closed };
        json_auto_t *owned = params;
        if (!uplink->peer) {
                Error why;
                int fd = unix_connect(uplink->socket, &why);
                if (fd < 0) {
                        error_format(error, fd, "This tool works only inside a sandbox.", "%s", why.message);
                        return NULL;
                }
                uplink->peer = rpc_peer_new(uplink->loop, fd, &spec, uplink);
        }
        return rpc_call(uplink->peer, method, ptr_move(&owned), -1, timeout_ms, done, userdata);
}
