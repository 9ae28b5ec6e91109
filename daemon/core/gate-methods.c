/* All that a gate can ask of sbxd. A gate may have been taken over by its guest, so every field is untrusted, and a
 * method acts only on the sandbox that the connection belongs to. */
#include "daemon/core/folder-request.h"
#include "daemon/core/grant.h"
#include "daemon/core/machine.h"
#include "daemon/core/request.h"
#include "daemon/core/session.h"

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

static int sandbox_status(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Sandbox *sandbox = ((Machine *)rpc_call_userdata(call))->sandbox;
        uint64_t session = session_id_parse(((const Status *)params)->session);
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

static int folder_request_run(RpcCall *call, const void *params, json_t **result, Error *error) {
        const FolderWanted *wanted = params;
        scoped(machine_unref) Machine *machine = rpc_call_userdata(call);
        return folder_request(machine, session_id_parse(wanted->session), wanted->path, wanted->writable,
                              wanted->reason, result, error);
}

static int folder_request_begin(RpcCall *call, const void *params, json_t **result, Error *error) {
        machine_ref(rpc_call_userdata(call));
        return task_dispatch(folder_request_run, call, params);
}

const RpcMethod gate_methods[] = {
        { "channel.down", channel_down, channel_down_fields, sizeof(ChannelDown) },
        { "session.ended", session_ended, session_ended_fields, sizeof(SessionEnded) },
        { "sandbox.status", sandbox_status, status_fields, sizeof(Status) },
        { "folder.request", folder_request_begin, folder_request_fields, sizeof(FolderWanted) },
        { 0 },
};
