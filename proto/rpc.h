/* JSON-RPC 2.0, one message a line. An RpcPeer is one end of a connection, and can both serve and make calls. Every
 * link uses it: clients to sbxd, sbxd to its helpers, and the gate to the guest agent.
 *
 * No callback runs from inside one of these functions, except that rpc_peer_free() cancels what is outstanding. Any
 * callback may free the peer. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>

#include "proto/schema.h"

#define PROTOCOL_VERSION 1
#define DEFAULT_SOCKET_PATH "/run/sbx/sbxd.sock"

typedef struct RpcPeer RpcPeer;
typedef struct RpcCall RpcCall;       /* a call that we serve */
typedef struct RpcPending RpcPending; /* a call that we made */

/* A handler returns 0 and may set *result (the default is {}), or fails with a negative errno, or returns RPC_LATER
 * and then owes exactly one rpc_call_reply() or rpc_call_fail(), even if the peer has gone. `params` is the decoded
 * struct, zeroed first, and lives as long as the call. */
#define RPC_LATER 1
typedef int RpcHandler(RpcCall *call, const void *params, json_t **result, Error *error);

typedef struct RpcMethod {
        const char *name; /* NULL ends a table */
        RpcHandler *handler;
        const RpcField *fields;
        size_t params_size;
        const char *summary;
        const char *result; /* in words */
        unsigned flags;     /* for the dispatch hook */
} RpcMethod;

typedef struct RpcPeerSpec {
        const RpcMethod *const *tables; /* ends with NULL; may be NULL */
        size_t message_max;             /* 0: LIMIT_MESSAGE_BYTES */
        bool accept_fds;                /* otherwise descriptors that arrive are dropped by the kernel */
        /* For a pure server: stop reading while the other end does not read, and after its half-close answer what it
         * asked. Without this, the connection closes when several messages' worth of output are unread. */
        bool server_only;
        /* Close at the first message that is not JSON-RPC, instead of answering with an error. */
        bool strict;
        /* Optional. Runs in place of the handler, once the parameters are decoded. */
        RpcHandler *dispatch;
        /* Optional. Gets the notifications that no table names. */
        void (*notified)(RpcPeer *peer, const char *method, json_t *params);
        /* Optional. Called, also from inside these functions, when rpc_peer_held_bytes() may have changed. It may abort
         * peers, and nothing else. */
        void (*held_changed)(RpcPeer *peer);
        /* Called once, from the loop, when the other end has gone or broken the rules. Outstanding calls have failed or
         * been cancelled by then. The peer still has to be freed. */
        void (*closed)(RpcPeer *peer, const Error *why);
} RpcPeerSpec;

/* Each takes over its socket or stream. `spec` must outlive the peer. A stream must not call back from inside a
 * write: give it BEV_OPT_DEFER_CALLBACKS. */
RpcPeer *rpc_peer_new(struct event_base *base, int fd, const RpcPeerSpec *spec, void *userdata);
RpcPeer *rpc_peer_new_stream(struct bufferevent *stream, const RpcPeerSpec *spec, void *userdata);
/* Fails the calls that we made with ENOTCONN and cancels those that we serve. Does not call `closed`. */
void rpc_peer_free(RpcPeer *peer);
void *rpc_peer_userdata(const RpcPeer *peer);
size_t rpc_peer_unsent_bytes(const RpcPeer *peer);
/* Unhandled input, unsent output, and answers that wait for the rest of their batch. 0 once it has ended. */
size_t rpc_peer_held_bytes(const RpcPeer *peer);
/* Tells a call that failed with its connection from one that the other end refused. */
bool rpc_peer_has_ended(const RpcPeer *peer);
/* Stops or resumes taking in messages, for rate limits. */
void rpc_peer_pause(RpcPeer *peer, bool paused);
/* Ends the connection. `closed` follows, from the loop. */
void rpc_peer_abort(RpcPeer *peer, const Error *why);

/* Exactly one of `result` and `error` is set; both are borrowed. */
typedef void RpcDone(json_t *result, const Error *error, void *userdata);

/* Takes over `params` (NULL for none) and `fd` (-1 for none). Unless it is cancelled, `done` runs exactly once, and
 * the RpcPending is gone by then. A `timeout_ms` of 0 waits as long as the connection lasts. */
RpcPending *rpc_call(RpcPeer *peer, const char *method, json_t *params, int fd, uint64_t timeout_ms, RpcDone *done,
                     void *userdata);
/* Inside an RpcDone: the descriptor that came with the result, or -1. One that is not taken is closed. */
int rpc_peer_take_answer_fd(RpcPeer *peer);
/* `done` will not run, and the other end is told with rpc.cancel. Accepts NULL. */
void rpc_pending_cancel(RpcPending *pending);
/* Takes over `params`. */
void rpc_notify(RpcPeer *peer, const char *method, json_t *params);

/* These two end the call and free it. rpc_call_reply() takes over `result`; NULL means {}. */
void rpc_call_reply(RpcCall *call, json_t *result);
void rpc_call_fail(RpcCall *call, const Error *error);
/* The next rpc_call_reply() or rpc_call_finish() sends this descriptor with the result. Takes it over. */
void rpc_call_attach_fd(RpcCall *call, int fd);
/* Ends the call as a handler's return value and outputs say. */
void rpc_call_finish(RpcCall *call, int r, json_t *result, const Error *error);

/* `cancelled` runs at most once, when the caller sends rpc.cancel or the connection ends. The answer is still owed. */
void rpc_call_on_cancel(RpcCall *call, void (*cancelled)(RpcCall *call, void *userdata), void *userdata);
RpcPeer *rpc_call_peer(const RpcCall *call);  /* NULL once the connection has ended */
void *rpc_call_userdata(const RpcCall *call); /* the peer's; it may be gone once the connection has ended */
const RpcMethod *rpc_call_method(const RpcCall *call);
json_t *rpc_call_id(const RpcCall *call);     /* borrowed; NULL for a notification */
json_t *rpc_call_params(const RpcCall *call); /* borrowed; always an object */
int rpc_call_take_fd(RpcCall *call);          /* the descriptor that came with the call, or -1 */

/* Replies, then takes the socket out of its peer and returns it, so that it can carry something else. `closed`
 * follows. If the connection has anything else outstanding, this fails and the answer is still owed. Takes over
 * `result` either way. */
int rpc_call_reply_and_take_socket(RpcCall *call, json_t *result, Error *error);

/* Parses one message within the limit on depth. Also of use to programs that speak the protocol without a loop. */
int rpc_parse(const char *text, size_t size, json_t **message, Error *error);
/* About how much memory a parsed value takes, which can be eighty times its text. Accepts NULL. */
size_t rpc_value_bytes(json_t *value);
json_t *rpc_error_to_json(const Error *error);
int rpc_error_from_json(const json_t *object, Error *error); /* returns the negative code */
