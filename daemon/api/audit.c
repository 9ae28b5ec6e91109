/* audit.* */
#include "daemon/core/audit.h"
#include "daemon/api/api.h"

typedef struct List {
        const char *sandbox;
        bool denied;
        uint64_t after, last, limit;
} List;

static const RpcField list_fields[] = {
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(List, sandbox),
          "Only rows with this name, also of a removed sandbox." },
        { "denied", RPC_BOOL, RPC_OPTIONAL, offsetof(List, denied), "Only rows whose decision is `deny`." },
        { "after", RPC_UINT, RPC_OPTIONAL, offsetof(List, after), "Only rows with a greater `seq`." },
        { "last", RPC_UINT, RPC_OPTIONAL, offsetof(List, last), "Skip all but the newest this many rows that match.", 1,
          LIMIT_AUDIT_PAGE_ROWS },
        { "limit", RPC_UINT, RPC_OPTIONAL, offsetof(List, limit), "At most this many rows.", 1, LIMIT_AUDIT_PAGE_ROWS },
        { 0 },
};

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        const List *wanted = params;
        Client *client = api_client(call);
        AuditQuery query = {
                .owner = client->owner.uid,
                .after = wanted->after,
                .sandbox = wanted->sandbox,
                .denied = wanted->denied,
                .limit = wanted->limit ? (unsigned)wanted->limit : LIMIT_AUDIT_PAGE_ROWS,
        };
        return audit_list(client->daemon, &query, (unsigned)wanted->last, result, error);
}

static int verify(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return audit_verify(client->daemon, client->owner.uid, result, error);
}

const RpcMethod audit_methods[] = {
        { "audit.list", list, list_fields, sizeof(List), "Gives one page of the caller's audit log, oldest first.",
          "`rows`, and `next`: the `after` of the next page, or null at the end. A page may be empty before the end. "
          "`pruned`: the `seq` up to which old rows were dropped to keep the log's size, or 0." },
        { "audit.verify", verify, NULL, 0,
          "Checks the hash chain of the caller's log. The error names the first bad row.",
          "`rows`, the `first` and `last` `seq`, and the last `hash`." },
        { 0 },
};
