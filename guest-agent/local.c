#include "guest-agent/local.h"

#include <sys/socket.h>

#include "guest-agent/agent.h"
#include "guest-agent/link.h"
#include "guest-agent/locals/locals.h"
#include "guest-agent/session.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/log.h"

/* What is relayed gains a session, and the gate closes the channel on a message that is too long. */
#define MESSAGE_BYTES (LIMIT_GUEST_MESSAGE_BYTES - KIB)
#define RESEND_MS 250
#define OUTLASTS_LINK 1U /* a method's flag: wait for the host to come back */

typedef struct FolderRequest {
        const char *path, *reason;
        bool writable;
} FolderRequest;

typedef struct NetworkRequest {
        const char *rule, *reason;
} NetworkRequest;

typedef struct ToolRequest {
        const char *id, *name, *arguments, *version;
} ToolRequest;

typedef struct Caller {
        char *session; /* NULL outside any */
} Caller;

typedef struct Relay {
        RpcCall *call;
        json_t *params;
        RpcPending *pending;
        struct event *resend;
} Relay;

static size_t n_callers;

static void relay_finish(Relay *relay, json_t *result, const Error *error) {
        rpc_call_finish(relay->call, error ? -error->code : 0, json_incref(result), error);
        json_decref(relay->params);
        event_free(relay->resend);
        free(relay);
}

static void on_answer(json_t *result, const Error *error, void *userdata) {
        Relay *relay = userdata;
        relay->pending = NULL;
        if (error && error->code == ENOTCONN && (rpc_call_method(relay->call)->flags & OUTLASTS_LINK))
                timer_start(relay->resend, RESEND_MS);
        else
                relay_finish(relay, result, error);
}

static void on_send(evutil_socket_t fd, short what, void *userdata) {
        Relay *relay = userdata;
        if (link_peer()) {
                relay->pending = rpc_call(link_peer(), rpc_call_method(relay->call)->name, json_incref(relay->params),
                                          -1, 0, on_answer, relay);
                return;
        }
        Error error;
        error_format(&error, ENOTCONN, "Try again in a moment.", "the host is not connected");
        on_answer(NULL, &error, relay);
}

static void on_cancelled(RpcCall *call, void *userdata) {
        Relay *relay = userdata;
        Error error;
        error_format(&error, ECANCELED, NULL, "the request was withdrawn");
        rpc_pending_cancel(relay->pending);
        relay_finish(relay, NULL, &error);
}

static int handle_relay(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Caller *caller = rpc_call_userdata(call);
        Relay *relay = xnew(Relay);
        *relay = (Relay){ .call = call,
                          .params = must(json_copy(rpc_call_params(call))),
                          .resend = must(evtimer_new(agent_loop, on_send, relay)) };
        if (caller->session)
                json_object_set_new(relay->params, "session", json_string(caller->session));
        rpc_call_on_cancel(call, on_cancelled, relay);
        on_send(-1, 0, relay); /* at once, which keeps a caller's order */
        return RPC_LATER;
}

static const RpcField request_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(FolderRequest, path), "Absolute path on the host." },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(FolderRequest, writable), "Ask to change it too." },
        { "reason", RPC_STRING, RPC_OPTIONAL, offsetof(FolderRequest, reason), "For the user.", 0, LIMIT_REASON_BYTES },
        { 0 },
};

static const RpcField network_fields[] = {
        { "rule", RPC_STRING, RPC_REQUIRED, offsetof(NetworkRequest, rule), "A host, a wildcard or a preset.", 1 },
        { "reason", RPC_STRING, RPC_OPTIONAL, offsetof(NetworkRequest, reason), "For the user.", 0,
          LIMIT_REASON_BYTES },
        { 0 },
};

#define JOB_FIELD \
        { "id", RPC_NAME, RPC_REQUIRED, offsetof(ToolRequest, id), "The caller's name for the job." }

static const RpcField job_fields[] = { JOB_FIELD, { 0 } };

static const RpcField tool_fields[] = {
        JOB_FIELD,
        { "name", RPC_STRING, RPC_REQUIRED, offsetof(ToolRequest, name), "The tool.", 1, LIMIT_TOOL_NAME_BYTES },
        { "arguments", RPC_STRING, RPC_REQUIRED, offsetof(ToolRequest, arguments), "As JSON.", 0,
          LIMIT_TOOL_ARGUMENT_BYTES },
        { 0 },
};

static const RpcField watch_fields[] = {
        { "version", RPC_NAME, RPC_OPTIONAL, offsetof(ToolRequest, version), "Of the list that the caller has." },
        { 0 },
};

static const RpcMethod local_methods[] = {
        { "folder.request", handle_relay, request_fields, sizeof(FolderRequest), "Asks the user for a folder.",
          .flags = OUTLASTS_LINK },
        { "network.request", handle_relay, network_fields, sizeof(NetworkRequest), "Asks the user for a network rule.",
          .flags = OUTLASTS_LINK },
        { "sandbox.status", handle_relay, NULL, 0, "What the sandbox has, waits for and was refused." },
        { "tool.list", handle_relay, job_fields, sizeof(ToolRequest), "Lists the tools of the host's MCP servers." },
        { "tool.call", handle_relay, tool_fields, sizeof(ToolRequest), "Calls one." },
        { "tool.next", handle_relay, job_fields, sizeof(ToolRequest), "Fetches the progress or result of either." },
        { "tool.watch", handle_relay, watch_fields, sizeof(ToolRequest), "Waits until the tools change.",
          .flags = OUTLASTS_LINK },
        { 0 },
};

static void on_caller_gone(RpcPeer *peer, const Error *why) {
        Caller *caller = rpc_peer_userdata(peer);
        rpc_peer_free(peer);
        free(caller->session);
        free(caller);
        n_callers--;
}

static void on_caller(evutil_socket_t listener, short what, void *userdata) {
        static const RpcMethod *const tables[] = { local_methods, locals_methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .message_max = MESSAGE_BYTES, .closed = on_caller_gone };

        struct ucred process;
        socklen_t size = sizeof(process);
        scoped_fd fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0 || n_callers >= LIMIT_AGENT_CALLERS || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &process, &size) < 0)
                return;

        Caller *caller = xnew(Caller);
        caller->session = xstrdup(session_of_process(process.pid));
        n_callers++;
        rpc_peer_new(agent_loop, fd_move(&fd), &spec, caller);
}

void local_listen(void) {
        Error error;
        int fd = unix_listen(AGENT_SOCKET, 0666, &error);
        if (fd < 0) {
                log_error("%s", error.message);
                return;
        }
        fd_set_nonblocking(fd, true);
        event_add(must(event_new(agent_loop, fd, EV_READ | EV_PERSIST, on_caller, NULL)), NULL);
}
