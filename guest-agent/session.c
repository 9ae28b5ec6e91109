#include "guest-agent/session.h"

#include <signal.h>
#include <sys/wait.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/console.h"
#include "guest-agent/docker.h"
#include "guest-agent/folders.h"
#include "guest-agent/kept.h"
#include "guest-agent/link.h"
#include "guest-agent/locals/locals.h"
#include "guest-agent/machine.h"
#include "guest-agent/systemd.h"
#include "proto/channel/channel.h"
#include "proto/limits.h"

#define DEFAULT_ROWS 24
#define DEFAULT_COLS 80
#define STATUS_TIMED_OUT 124
#define STATUS_SIGNAL_BASE 128
/* After the command's exit: for a child such as tee to pass on the last output, if it keeps the pipe open. */
#define OUTPUT_LINGER_MS 1000
/* After a kill: what is left by then waits for a dead file server, and cannot die. */
#define KILL_PATIENCE_MS (TREE_GRACE_MS + 5000)
#define END_POLL_MS 25

typedef struct Session {
        TAILQ_ENTRY(Session) link;
        char *id;
        Tree *tree;
        Console *console;
        pid_t pid; /* 0 once it has exited */
        int status;
        bool login_shell, timed_out;
        bool interrupted; /* its children are to end with it */
        uint64_t exited_ms, terminated_ms;
        struct event *timeout, *end_check;
} Session;

typedef struct WaitingStart {
        TAILQ_ENTRY(WaitingStart) link;
        RpcCall *call;
        const SessionParams *params;
} WaitingStart;

typedef struct KillParams {
        const char *id;
        uint64_t signal;
} KillParams;

static TAILQ_HEAD(, Session) sessions = TAILQ_HEAD_INITIALIZER(sessions); /* running, oldest first */
static TAILQ_HEAD(, WaitingStart) waiting = TAILQ_HEAD_INITIALIZER(waiting);

static Session *session_find(const char *id) {
        Session *session;
        TAILQ_FOREACH(session, &sessions, link)
                if (streq(session->id, id))
                        return session;
        return NULL;
}

size_t sessions_running(void) {
        size_t count = 0;
        Session *session;
        TAILQ_FOREACH(session, &sessions, link)
                count++;
        return count;
}

int session_view(const char *id, View **view, Error *error) {
        Session *session = session_find(id);
        if (!session)
                return error_set(error, ENOENT, NULL, "session %s is not running", id);
        *view = tree_view(session->tree);
        return 0;
}

const char *session_of_process(pid_t pid) {
        Session *session;
        TAILQ_FOREACH(session, &sessions, link)
                if (view_holds_process(tree_view(session->tree), pid))
                        return session->id;
        return NULL;
}

static void session_finish(Session *session) {
        int status = session->timed_out ? STATUS_TIMED_OUT : session->status;
        TAILQ_REMOVE(&sessions, session, link);
        child_unwatch(session->pid);
        kept_add(session->id, status, console_finish(session->console, status));
        link_notify("session.ended", json_pack("{ss si}", "id", session->id, "status", status));

        tree_release(session->tree);
        event_clear(&session->timeout);
        event_clear(&session->end_check);
        free(session->id);
        free(session);
}

static bool session_is_over(const Session *session) {
        uint64_t now = now_monotonic_ms();
        if (session->terminated_ms && now - session->terminated_ms >= KILL_PATIENCE_MS)
                return true;
        if (session->pid || (session->terminated_ms && !tree_is_empty(session->tree)))
                return false;
        return !console_owes_screen(session->console) &&
               (console_is_drained(session->console) || now - session->exited_ms >= OUTPUT_LINGER_MS);
}

static void on_end_check(evutil_socket_t fd, short what, void *userdata) {
        Session *session = userdata;
        if (session_is_over(session))
                session_finish(session);
        else if (!session->pid || session->terminated_ms)
                timer_start(session->end_check, END_POLL_MS);
}

static void session_terminate(Session *session) {
        if (session->terminated_ms)
                return;
        session->terminated_ms = now_monotonic_ms();
        tree_terminate(session->tree);
        /* An interactive shell ignores SIGTERM, but saves its history and leaves at this. */
        if (session->login_shell && session->pid)
                kill(session->pid, SIGHUP);
        timer_start(session->end_check, END_POLL_MS);
}

static bool signal_ends_work(int number) {
        return number == SIGINT || number == SIGQUIT || number == SIGTERM || number == SIGHUP || number == SIGKILL;
}

static void on_signalled(int number, void *userdata) {
        Session *session = userdata;
        session->interrupted |= signal_ends_work(number);
        tree_signal(session->tree, number);
        if (number == SIGKILL || (session->interrupted && !session->pid))
                session_terminate(session);
}

static void on_command_ended(int status, void *userdata) {
        Session *session = userdata;
        session->pid = 0;
        session->exited_ms = now_monotonic_ms();
        session->status = WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
        event_clear(&session->timeout);
        console_command_exited(session->console);

        /* A shell starts its background children with SIGINT ignored, so Ctrl-C alone would leave them. */
        if (session->interrupted || (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT))
                session_terminate(session);
        timer_start(session->end_check, 0);
}

static void on_drained(void *userdata) {
        Session *session = userdata;
        timer_start(session->end_check, 0);
}

static void on_timeout(evutil_socket_t fd, short what, void *userdata) {
        Session *session = userdata;
        session->timed_out = !session->terminated_ms;
        session_terminate(session);
}

static void session_new(const SessionParams *params, Tree *tree, pid_t pid, const SessionFds *fds) {
        static const ConsoleSpec console_spec = { on_signalled, on_drained };
        Session *session = xnew(Session);
        *session = (Session){ .id = xstrdup(params->id),
                              .tree = tree,
                              .console = console_new(params, fds, &console_spec, session),
                              .pid = pid,
                              .status = STATUS_SIGNAL_BASE + SIGKILL,
                              .login_shell = json_array_size(params->command) == 0,
                              .end_check = must(evtimer_new(agent_loop, on_end_check, session)) };
        TAILQ_INSERT_TAIL(&sessions, session, link);
        child_watch(pid, on_command_ended, session);
        if (params->timeout_ms) {
                session->timeout = must(evtimer_new(agent_loop, on_timeout, session));
                timer_start(session->timeout, params->timeout_ms);
        }
}

static View *view_for(const SessionParams *params, Error *error) {
        View *joined = NULL;
        if (!params->join)
                return view_new(error);
        return session_view(params->join, &joined, error) < 0 ? NULL : view_ref(joined);
}

static int session_start(SessionParams params, Error *error) {
        int r = machine_check_ready(error);
        if (r < 0)
                return r;
        if (session_find(params.id) || kept_has(params.id))
                return error_set(error, EEXIST, NULL, "the guest already has a session %s", params.id);
        if (sessions_running() >= LIMIT_SESSIONS)
                return error_set(error, EDQUOT, "End one with `sbxctl kill`.", "%d sessions are running already",
                                 LIMIT_SESSIONS);
        params.rows = params.rows ? params.rows : DEFAULT_ROWS;
        params.cols = params.cols ? params.cols : DEFAULT_COLS;
        if (!systemd_is_init())
                docker_offer();

        scoped(view_unref) View *view = view_for(&params, error);
        Tree *tree = view ? tree_new(params.id, view, error) : NULL;
        if (!tree)
                return error_negative(error->code);

        SessionFds fds;
        pid_t pid = spawn(&params, tree, &fds, error);
        if (pid < 0) {
                tree_release(tree);
                return pid;
        }
        session_new(&params, tree, pid, &fds);
        return 0;
}

void sessions_start_waiting(void) {
        WaitingStart *start, *next;
        TAILQ_FOREACH_SAFE(start, &waiting, link, next) {
                Error error;
                TAILQ_REMOVE(&waiting, start, link);
                rpc_call_finish(start->call, session_start(*start->params, &error), NULL, &error);
                free(start);
        }
}

void sessions_terminate(void) {
        Session *session;
        TAILQ_FOREACH(session, &sessions, link)
                session_terminate(session);
}

void sessions_abandon(void) {
        Session *session, *next;
        TAILQ_FOREACH_SAFE(session, &sessions, link, next)
                session_finish(session);
}

static const char *const attach_kinds[] = { "session", NULL };
static const char *const attach_modes[] = { "attach", "output", "follow", NULL };
static const RpcField attach_fields[] = {
        { "kind", RPC_STRING, RPC_REQUIRED, offsetof(AttachParams, kind), "Of the stream.", .choices = attach_kinds },
        { "session", RPC_NAME, RPC_REQUIRED, offsetof(AttachParams, session), "Its id." },
        { "mode", RPC_STRING, RPC_REQUIRED, offsetof(AttachParams, mode), "What to send.", .choices = attach_modes },
        { "rows", RPC_UINT, RPC_OPTIONAL, offsetof(AttachParams, rows), "Of the client's terminal.", 0, UINT16_MAX },
        { "cols", RPC_UINT, RPC_OPTIONAL, offsetof(AttachParams, cols), "Of the client's terminal.", 0, UINT16_MAX },
        { 0 },
};

void session_attach(struct bufferevent *stream, const json_t *header) {
        AttachParams params = { 0 };
        Error error;
        int r = rpc_decode(attach_fields, header, &params, &error);
        Session *session = r < 0 ? NULL : session_find(params.session);
        if (session) {
                console_attach(session->console, stream, &params);
                return;
        }
        if (r < 0 || kept_copy(params.session, bufferevent_get_output(stream), &error) < 0)
                frame_add_error(bufferevent_get_output(stream), &error);
        channel_stream_close(stream);
}

static void on_refreshed(const Error *error, void *userdata) {
        WaitingStart *start = userdata;
        TAILQ_INSERT_TAIL(&waiting, start, link);
        if (!folders_are_changing())
                sessions_start_waiting();
}

static int handle_start(RpcCall *call, const void *params, json_t **result, Error *error) {
        WaitingStart *start = xnew(WaitingStart);
        *start = (WaitingStart){ .call = call, .params = params };
        locals_refresh(on_refreshed, start);
        return RPC_LATER;
}

static int handle_kill(RpcCall *call, const void *decoded, json_t **result, Error *error) {
        const KillParams *params = decoded;
        Session *session = session_find(params->id);
        Tree *left_behind = tree_find_released(params->id);
        if (session && params->signal)
                on_signalled((int)params->signal, session);
        else if (session)
                session_terminate(session);
        else if (left_behind && params->signal)
                tree_signal(left_behind, (int)params->signal);
        else if (left_behind)
                tree_terminate(left_behind);
        else if (!kept_has(params->id))
                return error_set(error, ENOENT, NULL, "the guest has no session %s", params->id);
        return 0;
}

static int handle_list(RpcCall *call, const void *params, json_t **result, Error *error) {
        json_t *list = json_array();
        kept_list(list);
        Session *session;
        TAILQ_FOREACH(session, &sessions, link)
                json_array_append_new(list, json_pack("{ss}", "id", session->id));
        *result = json_pack("{so}", "sessions", list);
        return 0;
}

static const RpcField word_field = { "word", RPC_STRING };
static const RpcField start_fields[] = {
        { "id", RPC_NAME, RPC_REQUIRED, offsetof(SessionParams, id), "Chosen by sbxd." },
        { "command", RPC_LIST, RPC_OPTIONAL, offsetof(SessionParams, command), "Default: a login shell.", 0,
          LIMIT_COMMAND_WORDS, .item = &word_field },
        /* The sandbox's variables and the session's may each be at the limit that RPC_ENV checks. */
        { "env", RPC_MAP, RPC_OPTIONAL, offsetof(SessionParams, env), "Variables.", .item = &word_field },
        { "cwd", RPC_PATH, RPC_OPTIONAL, offsetof(SessionParams, cwd), "Default: the home folder." },
        { "tty", RPC_BOOL, RPC_OPTIONAL, offsetof(SessionParams, tty), "A terminal instead of pipes." },
        { "rows", RPC_UINT, RPC_OPTIONAL, offsetof(SessionParams, rows), "Of the terminal.", 0, UINT16_MAX },
        { "cols", RPC_UINT, RPC_OPTIONAL, offsetof(SessionParams, cols), "Of the terminal.", 0, UINT16_MAX },
        { "root", RPC_BOOL, RPC_OPTIONAL, offsetof(SessionParams, root), "Run as root." },
        { "join", RPC_NAME, RPC_OPTIONAL, offsetof(SessionParams, join), "A session whose view to share." },
        { "timeout_ms", RPC_UINT, RPC_OPTIONAL, offsetof(SessionParams, timeout_ms), "Then it ends with 124." },
        { "detached", RPC_BOOL, RPC_OPTIONAL, offsetof(SessionParams, detached), "No client is on its way." },
        { 0 },
};

static const RpcField kill_fields[] = {
        { "id", RPC_NAME, RPC_REQUIRED, offsetof(KillParams, id), "The session." },
        { "signal", RPC_UINT, RPC_OPTIONAL, offsetof(KillParams, signal), "Default: TERM, then KILL.", 0, NSIG - 1 },
        { 0 },
};

const RpcMethod session_methods[] = {
        { "session.start", handle_start, start_fields, sizeof(SessionParams), "Starts a command." },
        { "session.kill", handle_kill, kill_fields, sizeof(KillParams), "Signals every process of a session." },
        { "session.list", handle_list, NULL, 0, "Running sessions, and those that have ended since the boot." },
        { 0 },
};
