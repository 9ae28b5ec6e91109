#include "guest-agent/mcp/tools.h"

#include <unistd.h>

#include "guest-agent/mcp/questions.h"
#include "proto/limits.h"
#include "proto/path.h"

/* Below the 60 s after which many clients give up on a call. The field's description repeats it. */
#define WAIT_SECONDS 45
#define STATUS_TIMEOUT_MS 30000

struct Tools {
        Uplink *uplink;
        Questions *questions;
};

typedef struct Arguments {
        const char *path, *rule, *reason;
        bool writable;
        uint64_t wait_seconds;
} Arguments;

typedef struct Tool {
        const char *name, *title, *description;
        const RpcField *fields;
        bool read_only;
        /* Unless it fails, it sees to the call's answer. */
        int (*run)(Tools *tools, McpCall *call, const Arguments *arguments, Error *error);
} Tool;

const char tools_instructions[] =
        "You run in a sandbox: a virtual machine that sees only the host folders and network hosts that the user has "
        "granted. When a path of the user's is missing or read-only, call request_folder. When a connection is refused, "
        "call sandbox_status to see why, then request_network. The user decides on the host, which can take minutes. "
        "Secret files such as .env are hidden, and a write to a file that the host runs, such as a git hook, fails "
        "and is put to the user. Ask for the least that you need, give a reason, and accept a refusal. Tools named SERVER__TOOL belong to the "
        "user's MCP servers and run outside the sandbox; a call may wait for the user's approval.";

#define REASON_FIELD                                                                                    \
        {                                                                                               \
                "reason", RPC_STRING, RPC_OPTIONAL, offsetof(Arguments, reason),                        \
                        "Why you need it, in one sentence. The user reads this.", 0, LIMIT_REASON_BYTES \
        }
#define WAIT_FIELD                                                                                                     \
        {                                                                                                              \
                "wait_seconds", RPC_UINT, RPC_OPTIONAL, offsetof(Arguments, wait_seconds),                             \
                        "How long this call waits for the answer. Default: 45. The request stays open after that.", 1, \
                        LIMIT_MCP_WAIT_SECONDS                                                                         \
        }

/* request_folder */

static const RpcField folder_fields[] = {
        { "path", RPC_STRING, RPC_REQUIRED, offsetof(Arguments, path), "The folder's absolute path on the host.", 1,
          LIMIT_PATH_BYTES },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(Arguments, writable),
          "Whether you need to change files there. Default: false." },
        REASON_FIELD,
        WAIT_FIELD,
        { 0 },
};

static const char *folder_access(bool writable) {
        return writable ? "writable" : "read-only";
}

static char *describe_folder(const json_t *params, const json_t *answer) {
        const char *path = json_get_string(json_get_string(answer, "path") ? answer : params, "path");
        bool writable = json_get_bool(answer, "writable");
        return xasprintf("Granted: %s (%s). It is mounted at that path.%s", path, folder_access(writable),
                         json_get_bool(params, "writable") && !writable ? " The user did not allow changes." : "");
}

static const QuestionKind folder_kind = {
        "folder.request",
        describe_folder,
        "The user refused, or the request expired. Go on without it, or tell the user why you need it.",
};

static int path_resolve(const char *given, char **path, Error *error) {
        static const char hint[] = "Give the folder's absolute path on the host.";
        scoped_free char *cwd = getcwd(NULL, 0);
        if (given[0] == '~')
                return error_set(error, EINVAL, hint, "path: the sandbox does not know what ~ is on the host");
        if (given[0] != '/' && !(cwd && text_is_utf8(cwd)))
                return error_set(error, EINVAL, hint, "path: is relative, and the current folder is not usable");
        *path = path_absolute(cwd, given);
        return 0;
}

static int request_folder(Tools *tools, McpCall *call, const Arguments *arguments, Error *error) {
        scoped_free char *path = NULL;
        int r = path_resolve(arguments->path, &path, error);
        if (r < 0)
                return r;

        scoped_free char *subject = xasprintf("%s (%s)", path, folder_access(arguments->writable));
        json_auto_t *params =
                json_pack("{ss sb ss*}", "path", path, "writable", arguments->writable, "reason", arguments->reason);
        return questions_ask(tools->questions, call,
                             &(Asking){ &folder_kind, subject, params, arguments->wait_seconds }, error);
}

/* request_network */

static const RpcField network_fields[] = {
        { "rule", RPC_STRING, RPC_REQUIRED, offsetof(Arguments, rule),
          "HOST (ports 80 and 443), HOST:PORT, *.DOMAIN, or a preset such as @npm or @github. Not a URL.", 1,
          LIMIT_RULE_BYTES },
        REASON_FIELD,
        WAIT_FIELD,
        { 0 },
};

static char *describe_rule(const json_t *params, const json_t *answer) {
        return xasprintf("Granted: %s. Try the connection again.", json_get_string(params, "rule"));
}

static const QuestionKind network_kind = {
        "network.request",
        describe_rule,
        "The user or a policy refused, or the request expired. sandbox_status may show a command with which the user "
        "can allow it. Go on without it, or tell the user why you need it.",
};

/* The host checks the rule, since only it knows the presets. */
static int request_network(Tools *tools, McpCall *call, const Arguments *arguments, Error *error) {
        json_auto_t *params = json_pack("{ss ss*}", "rule", arguments->rule, "reason", arguments->reason);
        return questions_ask(tools->questions, call,
                             &(Asking){ &network_kind, arguments->rule, params, arguments->wait_seconds }, error);
}

/* sandbox_status */

typedef struct StatusCall {
        McpCall *call;
        RpcPending *pending;
} StatusCall;

static void on_status(json_t *result, const Error *error, void *userdata) {
        scoped_free StatusCall *status = userdata;
        if (error) {
                mcp_call_reply_error(status->call, error);
                return;
        }
        scoped_free char *text = must(json_dumps(result, JSON_COMPACT | JSON_ENCODE_ANY));
        mcp_call_reply_text(status->call, false, text);
}

static void on_status_cancelled(void *userdata) {
        scoped_free StatusCall *status = userdata;
        rpc_pending_cancel(status->pending);
}

static int sandbox_status(Tools *tools, McpCall *call, const Arguments *arguments, Error *error) {
        scoped_free StatusCall *status = xnew(StatusCall);
        status->call = call;
        status->pending =
                uplink_call(tools->uplink, "sandbox.status", NULL, STATUS_TIMEOUT_MS, on_status, status, error);
        if (!status->pending)
                return error_negative(error->code);
        mcp_call_on_cancel(call, on_status_cancelled, ptr_move(&status));
        return 0;
}

#define AGAIN " If the call times out or says that it is still waiting, call again with the same arguments."

static const Tool table[] = {
        { "request_folder", "Ask for a host folder",
          "Asks the user for a folder of the host, and waits for the answer. Once granted, it is mounted in the sandbox "
          "at the path that it has on the host. A single file can be asked for too, also one that "
          "sandbox_status lists as hidden." AGAIN,
          folder_fields, false, request_folder },
        { "request_network", "Ask for network access",
          "Asks the user to let the sandbox connect to a host, and waits for the answer. Use it when a connection is "
          "refused, or before you need one." AGAIN,
          network_fields, false, request_network },
        { "sandbox_status", "Show what the sandbox may do",
          "Shows, as JSON, the sandbox's host folders (grants), the secret files in them that it cannot see (hidden), "
          "network rules, secrets' names and MCP servers, the requests that wait for the user, and the connections "
          "that were refused lately (denied), with the reason and the command by which the user can allow each.",
          NULL, true, sandbox_status },
};

json_t *tools_describe(void) {
        json_t *list = json_array();
        for (const Tool *tool = table; tool < table + N_ELEMENTS(table); tool++)
                json_array_append_new(list,
                                      json_pack("{ss ss ss so s{sb sb sb}}", "name", tool->name, "title", tool->title,
                                                "description", tool->description, "inputSchema",
                                                rpc_fields_schema(tool->fields), "annotations", "readOnlyHint",
                                                tool->read_only, "destructiveHint", false, "openWorldHint", false));
        return list;
}

static void tool_run(const Tool *tool, Tools *tools, McpCall *call, const json_t *given) {
        Arguments arguments = { .wait_seconds = WAIT_SECONDS };
        Error error;
        if (rpc_decode(tool->fields, given, &arguments, &error) < 0 || tool->run(tools, call, &arguments, &error) < 0)
                mcp_call_reply_error(call, &error);
}

bool tools_call(Tools *tools, McpCall *call, const char *name, const json_t *arguments) {
        for (const Tool *tool = table; tool < table + N_ELEMENTS(table); tool++)
                if (streq(tool->name, name)) {
                        tool_run(tool, tools, call, arguments);
                        return true;
                }
        return false;
}

Tools *tools_new(Uplink *uplink, uint64_t progress_ms) {
        Tools *tools = xnew(Tools);
        tools->uplink = uplink;
        tools->questions = questions_new(uplink, progress_ms);
        return tools;
}

void tools_free(Tools *tools) {
        if (!tools)
                return;
        questions_free(tools->questions);
        free(tools);
}
