/* session.* */
#include "daemon/core/session.h"
#include "daemon/api/api.h"
#include "daemon/core/lifecycle.h"

#define TERMINAL_MAX 65535
#define TIMEOUT_MAX_MS (UINT64_C(365) * 24 * 3600 * 1000)

typedef struct Start {
        Target target;
        SessionSpec spec;
} Start;

static const RpcField word = { .type = RPC_STRING };

#define SPEC(member) RPC_OPTIONAL, offsetof(Start, spec.member)

static const RpcField start_fields[] = {
        SANDBOX_FIELD,
        { "command", RPC_LIST, SPEC(command), "The program and its arguments. Default: a login shell.", 1,
          LIMIT_COMMAND_WORDS, .item = &word },
        { "agent", RPC_NAME, SPEC(agent), "One of the sandbox's agents to run, with `command` as further arguments." },
        { "env", RPC_ENV, SPEC(env), "Variables, beyond the sandbox's own." },
        { "cwd", RPC_PATH, SPEC(cwd), "Where it starts. Default: the workspace, or else the guest's home folder." },
        { "tty", RPC_BOOL, SPEC(tty), "Give it a terminal in place of pipes." },
        { "rows", RPC_UINT, SPEC(rows), "The terminal's height. Default: 24.", 0, TERMINAL_MAX },
        { "cols", RPC_UINT, SPEC(cols), "The terminal's width. Default: 80.", 0, TERMINAL_MAX },
        { "root", RPC_BOOL, SPEC(root), "Run as the guest's root." },
        { "join", RPC_STRING, SPEC(join), "A running session whose view of the folders it shares.", 1, 20 },
        { "timeout", RPC_DURATION, SPEC(timeout_ms), "End it after this long, with status 124.", 1, TIMEOUT_MAX_MS },
        { "detach", RPC_BOOL, SPEC(detach), "Nobody will attach at once, so do not hold its output back." },
        PROGRESS_FIELD,
        { 0 },
};

static int start(RpcCall *call, const void *params, json_t **result, Error *error) {
        Caller caller = api_caller(call);
        return session_start(api_sandbox(), &caller, &((const Start *)params)->spec, result, error);
}

typedef struct OnSession {
        Target target;
        const char *session;
        uint64_t rows, cols, signal;
        bool follow;
} OnSession;

#define SESSION_FIELD \
        { "session", RPC_STRING, RPC_REQUIRED, offsetof(OnSession, session), "The session's id.", 1, 20 }

static int stream(RpcCall *call, const OnSession *wanted, const char *mode, Error *error) {
        Sandbox *sandbox = api_sandbox();
        Caller caller = api_caller(call);
        json_auto_t *session = NULL;
        int r = session_get(sandbox, wanted->session, &session, error);
        bool starts = sandbox->state != SANDBOX_RUNNING;
        if (r == 0 && starts)
                r = sandbox_start(sandbox, &caller, error);
        if (r < 0)
                return r;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        r = link_await(machine, error);
        if (r < 0)
                return r;
        if (starts)
                json_object_set_new(session, "accelerator", json_string(machine_accelerator(machine)));

        /* The reply frees the call, and with it `wanted`. */
        OnSession copy = *wanted;
        int fd = rpc_call_reply_and_take_socket(call, json_incref(session), error);
        if (fd < 0)
                return fd;
        session_hand_over(machine, json_get_string(session, "id"), mode, copy.rows, copy.cols, fd);
        return RPC_LATER;
}

static const RpcField attach_fields[] = {
        SANDBOX_FIELD,
        SESSION_FIELD,
        { "rows", RPC_UINT, RPC_OPTIONAL, offsetof(OnSession, rows), "The client's terminal's height.", 0,
          TERMINAL_MAX },
        { "cols", RPC_UINT, RPC_OPTIONAL, offsetof(OnSession, cols), "The client's terminal's width.", 0,
          TERMINAL_MAX },
        PROGRESS_FIELD,
        { 0 },
};

static int attach(RpcCall *call, const void *params, json_t **result, Error *error) {
        return stream(call, params, "attach", error);
}

static const RpcField output_fields[] = {
        SANDBOX_FIELD,
        SESSION_FIELD,
        { "follow", RPC_BOOL, RPC_OPTIONAL, offsetof(OnSession, follow), "Go on until the session ends." },
        PROGRESS_FIELD,
        { 0 },
};

static int output(RpcCall *call, const void *params, json_t **result, Error *error) {
        return stream(call, params, ((const OnSession *)params)->follow ? "follow" : "output", error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        return session_list(api_sandbox(), result, error);
}

static const RpcField wait_fields[] = {
        SANDBOX_FIELD,
        SESSION_FIELD,
        { 0 },
};

static int wait_for(RpcCall *call, const void *params, json_t **result, Error *error) {
        return session_wait(api_sandbox(), ((const OnSession *)params)->session, result, error);
}

static const RpcField kill_fields[] = {
        SANDBOX_FIELD,
        SESSION_FIELD,
        { "signal", RPC_UINT, RPC_OPTIONAL, offsetof(OnSession, signal),
          "A Linux signal number. Default: SIGTERM, and SIGKILL a little later.", 1, 64 },
        { 0 },
};

static int kill_session(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnSession *wanted = params;
        return session_kill(api_sandbox(), wanted->session, wanted->signal, error);
}

const RpcMethod session_methods[] = {
        { "session.start", start, start_fields, sizeof(Start), "Runs a command. Starts a stopped sandbox.",
          "The session, with `accelerator`.", ON_SANDBOX },
        { "session.attach", attach, attach_fields, sizeof(OnSession),
          "Joins this connection to a session's input and output. Starts a stopped sandbox.",
          "The session, with `accelerator` if this started the VM. After it the connection carries frames.",
          ON_SANDBOX },
        { "session.output", output, output_fields, sizeof(OnSession),
          "Sends the output that was kept of a session. Starts a stopped sandbox, on whose disk it is.",
          "The session, with `accelerator` if this started the VM. After it the connection carries frames.",
          ON_SANDBOX },
        { "session.list", list, sandbox_only_fields, sizeof(Target), "Lists running and recent sessions, oldest first.",
          "A list of sessions.", ON_SANDBOX },
        { "session.wait", wait_for, wait_fields, sizeof(OnSession), "Waits until a session has ended.", "The session.",
          ON_SANDBOX },
        { "session.kill", kill_session, kill_fields, sizeof(OnSession), "Signals all the processes of a session.",
          "Nothing.", ON_SANDBOX },
        { 0 },
};
