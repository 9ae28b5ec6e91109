/* What rpc-peer.c, which moves bytes, and rpc-call.c, which handles messages, share. */
#pragma once

#include <event2/buffer.h>

#include "proto/rpc.h"

#define RPC_FDS_MAX 16

typedef struct RpcOutgoingFd {
        TAILQ_ENTRY(RpcOutgoingFd) link;
        uint64_t position; /* of its message's first byte, counted from the start of the connection */
        int fd;
} RpcOutgoingFd;

struct RpcPeer {
        const RpcPeerSpec *spec;
        void *userdata;
        unsigned references;
        struct event_base *base;

        /* Either a socket with its two events, or a stream. */
        int fd;
        struct event *readable, *writable;
        struct bufferevent *stream;

        struct event *turn; /* handles what has been read, and ends the connection */
        struct evbuffer *input, *output;
        size_t scanned; /* input that is known to hold no newline */
        uint64_t sent;
        TAILQ_HEAD(, RpcOutgoingFd) outgoing_fds;
        int incoming_fds[RPC_FDS_MAX];
        size_t n_incoming_fds;
        int answer_fd; /* while its answer is being handled */

        TAILQ_HEAD(, RpcCall) calls;
        size_t n_calls;
        size_t batched_bytes; /* of answers that wait for the rest of their batch */
        TAILQ_HEAD(, RpcPending) pending;
        json_int_t last_id;

        bool paused;
        bool input_ended;
        bool draining; /* a message was too long: drop input up to its end, then close */
        bool ending;   /* `why` is set, and nothing more is read or sent */
        bool ended;    /* the owner knows */
        Error why;
};

RpcPeer *rpc_peer_ref(RpcPeer *peer);
void rpc_peer_unref(RpcPeer *peer);
DEFINE_SCOPED(RpcPeer, rpc_peer_unref);

/* Takes over `message` and `fd`. */
void rpc_peer_send(RpcPeer *peer, json_t *message, int fd);
void rpc_peer_send_error(RpcPeer *peer, const Error *error);
void rpc_peer_tell_held(RpcPeer *peer);
void rpc_peer_schedule(RpcPeer *peer);
int rpc_peer_pop_fd(RpcPeer *peer);
int rpc_peer_take_socket(RpcPeer *peer);

void rpc_handle_line(RpcPeer *peer, const char *text, size_t size);
void rpc_cancel_all(RpcPeer *peer);
