/* The connection from sbxd, and the methods that it calls. */
#include "daemon/gate/credentials/credentials.h"
#include "daemon/gate/gate.h"
#include "daemon/gate/monitor/meter.h"
#include "daemon/gate/net/network.h"
#include "daemon/gate/net/policy.h"
#include "daemon/gate/port.h"
#include "proto/guest.h"
#include "proto/limits.h"

typedef struct Hello {
        uint64_t version;
} Hello;

static const RpcField hello_fields[] = {
        { "version", RPC_UINT, RPC_REQUIRED, offsetof(Hello, version), "The highest that sbxd speaks.", .min = 1 },
        { 0 },
};

static int gate_hello(RpcCall *call, const void *params, json_t **result, Error *error) {
        Gate *gate = rpc_call_userdata(call);
        const Hello *hello = params;
        /* Answered here, so that the questions that have waited come after it. */
        rpc_call_reply(call, json_pack("{si sb}", "version", (int)MIN(hello->version, GATE_PROTOCOL_VERSION),
                                       "connected", gate->guest != NULL));
        gate->daemon_ready = true;
        questions_send(gate);
        reports_send(gate->reports);
        return RPC_LATER;
}

static int take_fd(RpcCall *call, Error *error) {
        int fd = rpc_call_take_fd(call);
        return fd >= 0 ? fd : error_set(error, EINVAL, NULL, "%s needs a descriptor", rpc_call_method(call)->name);
}

static int channel_connect(RpcCall *call, const void *params, json_t **result, Error *error) {
        int fd = take_fd(call, error);
        if (fd < 0)
                return fd;
        guest_connect(rpc_call_userdata(call), fd, call);
        return RPC_LATER;
}

typedef struct GuestCall {
        const char *method;
        json_t *params;
} GuestCall;

static const RpcField guest_call_fields[] = {
        { "method", RPC_STRING, RPC_REQUIRED, offsetof(GuestCall, method), "A method of the guest agent." },
        { "params", RPC_JSON, RPC_OPTIONAL, offsetof(GuestCall, params), "Its parameters." },
        { 0 },
};

static void on_guest_answer(json_t *result, const Error *error, void *userdata) {
        /* Measured as it will be sent, since numbers can grow when they are written again. */
        Error refusal;
        if (result &&
            (!json_is_object(result) || json_dumpb(result, NULL, 0, JSON_COMPACT) > LIMIT_GUEST_MESSAGE_BYTES)) {
                error_format(&refusal, EPROTO, NULL, "the guest's answer is too long or not an object");
                error = &refusal;
        }
        if (error)
                rpc_call_fail(userdata, error);
        else
                rpc_call_reply(userdata, json_incref(result));
}

static void on_guest_call_cancelled(RpcCall *call, void *userdata) {
        Error error;
        error_format(&error, ECANCELED, NULL, "cancelled");
        rpc_pending_cancel(userdata);
        rpc_call_fail(call, &error);
}

static int guest_call(RpcCall *call, const void *params, json_t **result, Error *error) {
        Gate *gate = rpc_call_userdata(call);
        const GuestCall *asked = params;
        int r = guest_check_connected(gate, error);
        if (r < 0)
                return r;
        rpc_call_on_cancel(
                call, on_guest_call_cancelled,
                rpc_call(gate->guest, asked->method, json_incref(asked->params), -1, 0, on_guest_answer, call));
        return RPC_LATER;
}

typedef struct Attach {
        const char *session, *mode;
        uint64_t rows, cols;
} Attach;

static const char *const attach_modes[] = { "attach", "output", "follow", NULL };

static const RpcField attach_fields[] = {
        { "session", RPC_NAME, RPC_REQUIRED, offsetof(Attach, session), "Its id." },
        { "mode", RPC_STRING, RPC_REQUIRED, offsetof(Attach, mode), "Only attach has input.", .choices = attach_modes },
        { "rows", RPC_UINT, RPC_OPTIONAL, offsetof(Attach, rows), "Of the client's terminal.", .max = UINT16_MAX },
        { "cols", RPC_UINT, RPC_OPTIONAL, offsetof(Attach, cols), "Of the client's terminal.", .max = UINT16_MAX },
        { 0 },
};

static int session_attach(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Attach *attach = params;
        int fd = take_fd(call, error);
        if (fd < 0)
                return fd;
        json_auto_t *header = json_pack("{ss ss ss si si}", "kind", "session", "session", attach->session, "mode",
                                        attach->mode, "rows", (int)attach->rows, "cols", (int)attach->cols);
        attachment_start(rpc_call_userdata(call), fd, header, !streq(attach->mode, "attach"));
        return 0;
}

/* sbxd kills a gate that refuses a policy, so an old one never stays in force. */
static int policy_set(RpcCall *call, const void *params, json_t **result, Error *error) {
        Gate *gate = rpc_call_userdata(call);
        policy_free(gate->policy);
        gate->policy = policy_new(params, rpc_call_params(call));
        network_apply_policy(gate->network);
        credentials_forget(gate);
        return 0;
}

static int monitor_set(RpcCall *call, const void *params, json_t **result, Error *error) {
        meters_take_orders(rpc_call_userdata(call), params);
        return 0;
}

static const RpcMethod methods[] = {
        { "gate.hello", gate_hello, hello_fields, sizeof(Hello) },
        { "channel.connect", channel_connect },
        { "policy.set", policy_set, policy_fields, sizeof(Policy) },
        { "monitor.set", monitor_set, meter_order_fields, sizeof(MeterOrders) },
        { "guest.call", guest_call, guest_call_fields, sizeof(GuestCall) },
        { "session.attach", session_attach, attach_fields, sizeof(Attach) },
        { 0 },
};

static void daemon_drop(Gate *gate) {
        gate->daemon_ready = false;
        rpc_peer_free(ptr_move(&gate->daemon));
        connections_advance(gate->network);
}

static void on_closed(RpcPeer *peer, const Error *why) {
        daemon_drop(rpc_peer_userdata(peer));
}

void daemon_accept(Gate *gate, int fd) {
        static const RpcMethod *const tables[] = { methods, port_methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .accept_fds = true, .closed = on_closed };
        daemon_drop(gate);
        gate->daemon = rpc_peer_new(gate->base, fd, &spec, gate);
}
