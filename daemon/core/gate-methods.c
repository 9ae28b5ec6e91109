/* All that a gate can ask of sbxd. A gate may have been taken over by its guest, so every field is untrusted, and a
 * method acts only on the sandbox that the connection belongs to. */
#include "daemon/core/audit.h"
#include "daemon/core/folder-request.h"
#include "daemon/core/grant.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/machine.h"
#include "daemon/core/monitor/monitor.h"
#include "daemon/core/network.h"
#include "daemon/core/remedy.h"
#include "daemon/core/request.h"
#include "daemon/core/secret.h"
#include "daemon/core/session.h"
#include "daemon/core/tool/call.h"
#include "daemon/core/tool/job.h"
#include "daemon/core/tool/listing.h"
#include "daemon/core/tool/registry.h"
#include "proto/rule.h"

#define STATUS_RULES_BYTES (32 * KIB)
#define SESSION_FIELD(name, presence, type) \
        { name, RPC_STRING, presence, offsetof(type, session), NULL, 1, 20 }

typedef struct ChannelDown {
        GuestText reason;
} ChannelDown;

static const RpcField channel_down_fields[] = {
        { "reason", RPC_GUEST_TEXT, RPC_REQUIRED, offsetof(ChannelDown, reason), NULL, 0, 2048 },
        { 0 },
};

static int channel_down(RpcCall *call, const void *params, json_t **result, Error *error) {
        const ChannelDown *down = params;
        scoped_free char *why = xasprintf("its channel closed: %.200s", down->reason.untrusted);
        link_repair(rpc_call_userdata(call), why);
        return 0;
}

typedef struct SessionEnded {
        const char *session;
        uint64_t status;
} SessionEnded;

static const RpcField session_ended_fields[] = {
        SESSION_FIELD("id", RPC_REQUIRED, SessionEnded),
        { "status", RPC_UINT, RPC_REQUIRED, offsetof(SessionEnded, status), NULL, 0, 255 },
        { 0 },
};

static int session_ended(RpcCall *call, const void *params, json_t **result, Error *error) {
        const SessionEnded *ended = params;
        Machine *machine = rpc_call_userdata(call);
        Session *session = session_find(machine->sandbox, session_id_parse(ended->session));
        if (session)
                session_end(session, (int)ended->status);
        return 0;
}

typedef struct Status {
        const char *session;
} Status;

static const RpcField status_fields[] = {
        SESSION_FIELD("session", RPC_OPTIONAL, Status),
        { 0 },
};

static json_t *network_status(const Sandbox *sandbox) {
        json_auto_t *all = network_describe_rules(sandbox);
        json_t *rules = json_array(), *secrets = json_array(), *placeholder;
        for (size_t i = 0, bytes = 0; i < json_array_size(all) && bytes < STATUS_RULES_BYTES; i++) {
                json_t *rule = json_array_get(all, i);
                bytes += json_dumpb(rule, NULL, 0, JSON_COMPACT);
                if (!rule_is_denial(rule))
                        json_array_append(rules, rule);
        }

        const char *name;
        json_object_foreach(network_secrets(sandbox), name, placeholder)
                if (secret_for(sandbox, name))
                        json_array_append_new(secrets, json_string(name));
        return json_pack("{so so sb sb sO}", "rules", rules, "secrets", secrets, "offline",
                         network_is(sandbox, "offline"), "ask", network_is(sandbox, "ask"), "denied",
                         sandbox->network->denied);
}

static int sandbox_status(RpcCall *call, const void *params, json_t **result, Error *error) {
        Sandbox *sandbox = ((Machine *)rpc_call_userdata(call))->sandbox;
        uint64_t session = session_id_parse(((const Status *)params)->session);
        json_auto_t *files = guards_list_hidden(sandbox, session, false);
        if (task_is_cancelled() || sandbox->removed)
                return error_set(error, ECANCELED, NULL, "the sandbox has stopped");
        json_t *servers = NULL;
        int r = tool_servers_summarise(sandbox, &servers, error);
        if (r < 0)
                return r;

        json_t *grants = json_array(), *requests = json_array();
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant_is_visible(grant, session))
                        json_array_append_new(grants,
                                              json_pack("{ss sb}", "path", grant->path, "writable", grant->writable));

        /* Its own words, not what they resolved to on the host. */
        const Request *request;
        TAILQ_FOREACH(request, &sandbox->requests, link)
                json_array_append_new(requests,
                                      json_pack("{ss ss}", "kind", request->kind->name, "target", request->asked));

        *result = json_pack("{ss so so}", "name", sandbox->name, "grants", grants, "requests", requests);
        json_object_set(*result, "hidden", json_object_get(files, "hidden"));
        json_object_set(*result, "hidden_truncated", json_object_get(files, "truncated"));
        json_object_update_new(*result, network_status(sandbox));
        json_object_set_new(*result, "servers", servers);
        return 0;
}

typedef struct FolderWanted {
        const char *session;
        const char *path;
        bool writable;
        GuestText reason;
} FolderWanted;

static const RpcField folder_request_fields[] = {
        SESSION_FIELD("session", RPC_OPTIONAL, FolderWanted),
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(FolderWanted, path) },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(FolderWanted, writable) },
        { "reason", RPC_GUEST_TEXT, RPC_OPTIONAL, offsetof(FolderWanted, reason), NULL, 0, LIMIT_REASON_BYTES },
        { 0 },
};

static int folder_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const FolderWanted *wanted = params;
        return folder_request(rpc_call_userdata(call), session_id_parse(wanted->session), wanted->path,
                              wanted->writable, wanted->reason, result, error);
}

typedef struct RuleWanted {
        const char *session, *rule;
        GuestText reason;
} RuleWanted;

static const RpcField network_request_fields[] = {
        SESSION_FIELD("session", RPC_OPTIONAL, RuleWanted),
        { "rule", RPC_STRING, RPC_REQUIRED, offsetof(RuleWanted, rule), NULL, 1, LIMIT_RULE_BYTES },
        { "reason", RPC_GUEST_TEXT, RPC_OPTIONAL, offsetof(RuleWanted, reason), NULL, 0, LIMIT_REASON_BYTES },
        { 0 },
};

static int rule_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const RuleWanted *wanted = params;
        return network_request(rpc_call_userdata(call), session_id_parse(wanted->session), wanted->rule, wanted->reason,
                               result, error);
}

typedef struct Connect {
        const char *host;
        uint64_t port;
} Connect;

static const RpcField connect_fields[] = {
        { "host", RPC_STRING, RPC_REQUIRED, offsetof(Connect, host), NULL, 1, HOST_SIZE - 1 },
        { "port", RPC_UINT, RPC_REQUIRED, offsetof(Connect, port), NULL, 1, UINT16_MAX },
        { 0 },
};

static int connection_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Connect *wanted = params;
        return network_connect(rpc_call_userdata(call), call, wanted->host, (uint16_t)wanted->port, error);
}

typedef struct Watched {
        Connect to;
        const char *request;
        json_t *by_target;
} Watched;

#define HOST_FIELD \
        { "host", RPC_STRING, RPC_REQUIRED, offsetof(Watched, to.host), NULL, 1, HOST_SIZE - 1 }
#define PORT_FIELD \
        { "port", RPC_UINT, RPC_REQUIRED, offsetof(Watched, to.port), NULL, 1, UINT16_MAX }
#define BY_TARGET_FIELD(name)                                                                                    \
        {                                                                                                        \
                name, RPC_MAP, RPC_REQUIRED, offsetof(Watched, by_target), NULL, 0, LIMIT_MONITOR_CHAIN_TARGETS, \
                        .item = &amount                                                                          \
        }

static const RpcField amount = { .type = RPC_UINT, .max = UINT64_C(1) << 44 };
static const RpcField upload_fields[] = { HOST_FIELD, PORT_FIELD, BY_TARGET_FIELD("sent"), { 0 } };
static const RpcField intake_fields[] = { BY_TARGET_FIELD("from"), { 0 } };
static const RpcField destroy_fields[] = {
        HOST_FIELD,
        PORT_FIELD,
        { "request", RPC_STRING, RPC_REQUIRED, offsetof(Watched, request), NULL, 1, 1024 },
        { 0 },
};

static int upload_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Watched *wanted = params;
        return monitor_allow_upload(((Machine *)rpc_call_userdata(call))->sandbox, wanted->to.host,
                                    (uint16_t)wanted->to.port, wanted->by_target, result, error);
}

static int destruction_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Watched *wanted = params;
        return monitor_judge_request(((Machine *)rpc_call_userdata(call))->sandbox, wanted->to.host,
                                     (uint16_t)wanted->to.port, wanted->request, error);
}

static int intake_reported(RpcCall *call, const void *params, json_t **result, Error *error) {
        return monitor_note_intake(((Machine *)rpc_call_userdata(call))->sandbox, ((const Watched *)params)->by_target,
                                   error);
}

typedef struct OnSecret {
        const char *name;
} OnSecret;

static const RpcField secret_fields[] = {
        { "name", RPC_STRING, RPC_REQUIRED, offsetof(OnSecret, name), NULL, 1, LIMIT_ENV_NAME_BYTES },
        { 0 },
};

static int secret_get(RpcCall *call, const void *params, json_t **result, Error *error) {
        return secret_value_get(rpc_call_userdata(call), ((const OnSecret *)params)->name, result, error);
}

static int secret_stale(RpcCall *call, const void *params, json_t **result, Error *error) {
        secret_value_doubt(((Machine *)rpc_call_userdata(call))->sandbox, ((const OnSecret *)params)->name);
        return 0;
}

typedef struct OnTool {
        const char *session, *version;
        ToolCall call;
} OnTool;

#define JOB_FIELD \
        { "id", RPC_NAME, RPC_REQUIRED, offsetof(OnTool, call.id) }

static const RpcField job_fields[] = { SESSION_FIELD("session", RPC_OPTIONAL, OnTool), JOB_FIELD, { 0 } };

static int tools_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        return tool_listing_send(rpc_call_userdata(call), ((const OnTool *)params)->call.id, error);
}

static int news_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        return tool_job_next(((Machine *)rpc_call_userdata(call))->sandbox, ((const OnTool *)params)->call.id, result,
                             error);
}

static const RpcField tool_call_fields[] = {
        SESSION_FIELD("session", RPC_OPTIONAL, OnTool),
        JOB_FIELD,
        { "name", RPC_STRING, RPC_REQUIRED, offsetof(OnTool, call.name), NULL, 1, LIMIT_TOOL_NAME_BYTES },
        { "arguments", RPC_GUEST_TEXT, RPC_REQUIRED, offsetof(OnTool, call.arguments), NULL, 0,
          LIMIT_TOOL_ARGUMENT_BYTES },
        { 0 },
};

static int call_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnTool *wanted = params;
        ToolCall asked = wanted->call;
        asked.session = session_id_parse(wanted->session);
        return tool_call(rpc_call_userdata(call), &asked, error);
}

static const RpcField watch_fields[] = {
        SESSION_FIELD("session", RPC_OPTIONAL, OnTool),
        { "version", RPC_NAME, RPC_OPTIONAL, offsetof(OnTool, version) },
        { 0 },
};

static int change_wanted(RpcCall *call, const void *params, json_t **result, Error *error) {
        return tool_listing_watch(rpc_call_userdata(call), ((const OnTool *)params)->version, result, error);
}

typedef struct Reported {
        AuditEntry entry;
        uint64_t count;
} Reported;

static const RpcField reported_fields[] = {
        { "gate", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.gate),
          .choices = (const char *const[]){ "network", "credential", NULL } },
        { "action", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.action), NULL, 1, 32 },
        { "target", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.target), NULL, 0, 1024 },
        { "decision", RPC_STRING, RPC_REQUIRED, offsetof(Reported, entry.decision),
          .choices = (const char *const[]){ "allow", "deny", NULL } },
        { "detail", RPC_STRING, RPC_OPTIONAL, offsetof(Reported, entry.detail), NULL, 0, 512 },
        { "count", RPC_UINT, RPC_OPTIONAL, offsetof(Reported, count), NULL, 1, UINT32_MAX },
        { 0 },
};

typedef struct Report {
        json_t *events;
} Report;

static const RpcField report_fields[] = {
        { "events", RPC_LIST, RPC_REQUIRED, offsetof(Report, events), NULL, 0, 64,
          .item = &(const RpcField){ .type = RPC_OBJECT, .fields = reported_fields } },
        { 0 },
};

/* A failure leaves the events unacknowledged, and once the gate's budget is spent, its requests wait. */
static int audit_report(RpcCall *call, const void *params, json_t **result, Error *error) {
        Sandbox *sandbox = ((Machine *)rpc_call_userdata(call))->sandbox;
        const json_t *events = ((const Report *)params)->events;
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(events); i++) {
                Reported event = { .entry.by = BY_GATE, .count = 1 };
                r = rpc_decode(reported_fields, json_array_get(events, i), &event, error);
                if (r == 0)
                        r = audit_record_many(sandbox, &event.entry, event.count, error);
                if (r == 0 && streq(event.entry.decision, "deny"))
                        network_note_refusal(sandbox, event.entry.action, event.entry.target, BY_GATE,
                                             event.entry.detail);
        }
        return r;
}

const RpcMethod gate_methods[] = {
        { "channel.down", channel_down, channel_down_fields, sizeof(ChannelDown) },
        { "session.ended", session_ended, session_ended_fields, sizeof(SessionEnded) },
        { "sandbox.status", sandbox_status, status_fields, sizeof(Status), .flags = GATE_METHOD_WAITS },
        { "folder.request", folder_wanted, folder_request_fields, sizeof(FolderWanted), .flags = GATE_METHOD_WAITS },
        { "network.request", rule_wanted, network_request_fields, sizeof(RuleWanted), .flags = GATE_METHOD_WAITS },
        { "network.connect", connection_wanted, connect_fields, sizeof(Connect), .flags = GATE_METHOD_FREQUENT },
        { "monitor.upload", upload_wanted, upload_fields, sizeof(Watched), .flags = GATE_METHOD_WAITS },
        { "monitor.destroy", destruction_wanted, destroy_fields, sizeof(Watched), .flags = GATE_METHOD_WAITS },
        { "monitor.intake", intake_reported, intake_fields, sizeof(Watched) },
        { "secret.get", secret_get, secret_fields, sizeof(OnSecret), .flags = GATE_METHOD_WAITS },
        { "secret.stale", secret_stale, secret_fields, sizeof(OnSecret) },
        { "tool.list", tools_wanted, job_fields, sizeof(OnTool), .flags = GATE_METHOD_WAITS },
        { "tool.call", call_wanted, tool_call_fields, sizeof(OnTool), .flags = GATE_METHOD_WAITS },
        { "tool.next", news_wanted, job_fields, sizeof(OnTool), .flags = GATE_METHOD_WAITS },
        { "tool.watch", change_wanted, watch_fields, sizeof(OnTool), .flags = GATE_METHOD_WAITS },
        { "audit.report", audit_report, report_fields, sizeof(Report) },
        { 0 },
};
