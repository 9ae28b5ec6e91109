/* The channel to the guest agent, and the few methods that a guest may call. Nothing else of a guest's reaches sbxd
 * unasked, and these only with checked fields and at a bounded rate. */
#include "daemon/gate/gate.h"
#include "proto/limits.h"
#include "proto/log.h"

#define MESSAGE_COST_MS (1000 / LIMIT_GUEST_CALLS_PER_SECOND)
#define BURST_MS 1000

/* These tables only check: what passes goes on to sbxd as it is, so every field decodes into one scratch member. */
typedef union Scratch {
        const char *text;
        uint64_t number;
} Scratch;

static const RpcField folder_request_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { "path", RPC_PATH, RPC_REQUIRED },
        { "writable", RPC_BOOL, RPC_OPTIONAL },
        { "reason", RPC_GUEST_TEXT, RPC_OPTIONAL, .max = LIMIT_REASON_BYTES },
        { 0 },
};

static const RpcField network_request_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { "rule", RPC_STRING, RPC_REQUIRED, .max = LIMIT_RULE_BYTES },
        { "reason", RPC_GUEST_TEXT, RPC_OPTIONAL, .max = LIMIT_REASON_BYTES },
        { 0 },
};

static const RpcField sandbox_status_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { 0 },
};

static const RpcField tool_job_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { "id", RPC_NAME, RPC_REQUIRED },
        { 0 },
};

static const RpcField tool_call_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { "id", RPC_NAME, RPC_REQUIRED },
        { "name", RPC_STRING, RPC_REQUIRED, .min = 1, .max = LIMIT_TOOL_NAME_BYTES },
        { "arguments", RPC_GUEST_TEXT, RPC_REQUIRED, .max = LIMIT_TOOL_ARGUMENT_BYTES },
        { 0 },
};

static const RpcField tool_watch_fields[] = {
        { "session", RPC_NAME, RPC_OPTIONAL },
        { "version", RPC_NAME, RPC_OPTIONAL },
        { 0 },
};

static const RpcField session_ended_fields[] = {
        { "id", RPC_NAME, RPC_REQUIRED },
        { "status", RPC_UINT, RPC_REQUIRED, .max = 255 },
        { 0 },
};

static int ask_patiently(RpcCall *call, const void *params, json_t **result, Error *error) {
        return question_ask(rpc_call_userdata(call), call, true, error);
}

/* Also for what must not happen twice, as a tool call would if it were sent again to a new sbxd. */
static int ask_once(RpcCall *call, const void *params, json_t **result, Error *error) {
        return question_ask(rpc_call_userdata(call), call, false, error);
}

static int session_ended(RpcCall *call, const void *params, json_t **result, Error *error) {
        Gate *gate = rpc_call_userdata(call);
        if (gate->daemon_ready)
                rpc_notify(gate->daemon, "session.ended", json_incref(rpc_call_params(call)));
        return 0;
}

static const RpcMethod methods[] = {
        { "folder.request", ask_patiently, folder_request_fields, sizeof(Scratch) },
        { "network.request", ask_patiently, network_request_fields, sizeof(Scratch) },
        { "sandbox.status", ask_once, sandbox_status_fields, sizeof(Scratch) },
        { "tool.list", ask_once, tool_job_fields, sizeof(Scratch) },
        { "tool.call", ask_once, tool_call_fields, sizeof(Scratch) },
        { "tool.next", ask_once, tool_job_fields, sizeof(Scratch) },
        { "tool.watch", ask_patiently, tool_watch_fields, sizeof(Scratch) },
        { "session.ended", session_ended, session_ended_fields, sizeof(Scratch) },
        { 0 },
};

static void on_resume(evutil_socket_t fd, short what, void *userdata) {
        Gate *gate = userdata;
        if (gate->guest)
                rpc_peer_pause(gate->guest, false);
}

/* A guest that is over its rate is not read for a while. Its window then holds it back, and nothing is lost. */
static int dispatch_at_rate(RpcCall *call, const void *params, json_t **result, Error *error) {
        Gate *gate = rpc_call_userdata(call);
        uint64_t now = now_monotonic_ms();
        gate->paid_until_ms = MAX(gate->paid_until_ms, now) + MESSAGE_COST_MS;
        if (gate->paid_until_ms > now + BURST_MS) {
                struct timeval wait = timeval_from_ms(gate->paid_until_ms - now - BURST_MS);
                if (!gate->resume)
                        gate->resume = must(evtimer_new(gate->base, on_resume, gate));
                evtimer_add(gate->resume, &wait);
                rpc_peer_pause(gate->guest, true);
        }
        return rpc_call_method(call)->handler(call, params, result, error);
}

static void disconnect(Gate *gate, const char *reason) {
        Error error;
        error_format(&error, ENOTCONN, NULL, "the link to the guest broke: %s", reason);
        if (gate->guest)
                rpc_peer_abort(gate->guest, &error);
        rpc_peer_free(ptr_move(&gate->guest));
        channel_free(ptr_move(&gate->channel));
        if (gate->connecting)
                rpc_call_fail(ptr_move(&gate->connecting), &error);
}

static void on_broken(Gate *gate, const Error *why) {
        Error reason = *why; /* the original goes with its peer */
        log_warning("closed the channel: %s", reason.message);
        if (gate->guest && gate->daemon_ready)
                rpc_notify(gate->daemon, "channel.down", json_pack("{ss}", "reason", reason.message));
        disconnect(gate, reason.message);
}

static void on_control_closed(RpcPeer *peer, const Error *why) {
        on_broken(rpc_peer_userdata(peer), why);
}

static void on_channel_closed(Channel *channel, const Error *why, void *userdata) {
        on_broken(userdata, why);
}

static void on_channel_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        static const RpcMethod *const tables[] = { methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables,
                                          .message_max = LIMIT_GUEST_MESSAGE_BYTES,
                                          .strict = true,
                                          .dispatch = dispatch_at_rate,
                                          .closed = on_control_closed };
        Gate *gate = userdata;
        gate->guest = rpc_peer_new_stream(control, &spec, gate);
        rpc_call_reply(ptr_move(&gate->connecting), NULL);
}

static void on_connect_cancelled(RpcCall *call, void *userdata) {
        disconnect(userdata, "sbxd gave up waiting");
}

void guest_connect(Gate *gate, int fd, RpcCall *call) {
        static const ChannelSpec spec = { .ready = on_channel_ready, .closed = on_channel_closed };
        disconnect(gate, "sbxd dialled again");
        gate->connecting = call;
        rpc_call_on_cancel(call, on_connect_cancelled, gate);
        gate->channel = channel_new(gate->base, fd, CHANNEL_HOST, &spec, gate);
}

int guest_check_connected(const Gate *gate, Error *error) {
        if (!gate->guest)
                return error_set(error, ENOTCONN, "Try again, or restart the sandbox.",
                                 "the link to the guest is down");
        return 0;
}
