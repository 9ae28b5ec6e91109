/* snapshot.*, and sandbox.clone */
#include "daemon/core/snapshot/snapshot.h"
#include "daemon/api/api.h"

typedef struct Params {
        Target target;
        const char *snapshot, *name, *label;
        bool force;
} Params;

#define SNAPSHOT_FIELD(presence, description) \
        { "snapshot", RPC_NAME, presence, offsetof(Params, snapshot), description }

static const RpcField create_fields[] = {
        SANDBOX_FIELD,
        PROGRESS_FIELD,
        SNAPSHOT_FIELD(RPC_OPTIONAL, "Its name. Default: `snap-` and a number."),
        { "label", RPC_STRING, RPC_OPTIONAL, offsetof(Params, label), "A note for listings.", 0, LIMIT_LABEL_BYTES },
        { 0 },
};

static int create(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Params *wanted = params;
        Caller caller = api_caller(call);
        return snapshot_take(api_sandbox(), &caller, wanted->snapshot, wanted->label, result, error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        return snapshot_list(api_sandbox(), result, error);
}

static const RpcField remove_fields[] = {
        SANDBOX_FIELD,
        SNAPSHOT_FIELD(RPC_REQUIRED, "One of its snapshots."),
        { 0 },
};

static int remove_snapshot(RpcCall *call, const void *params, json_t **result, Error *error) {
        return snapshot_remove(api_sandbox(), ((const Params *)params)->snapshot, error);
}

static const RpcField restore_fields[] = {
        SANDBOX_FIELD,
        PROGRESS_FIELD,
        SNAPSHOT_FIELD(RPC_OPTIONAL, "One of its snapshots. Default: the newest."),
        { "force", RPC_BOOL, RPC_OPTIONAL, offsetof(Params, force), "Also if that ends sessions." },
        { 0 },
};

static int restore(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Params *wanted = params;
        Caller caller = api_caller(call);
        int r = sandbox_restore(api_sandbox(), &caller, wanted->snapshot, wanted->force, error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

static const RpcField clone_fields[] = {
        SANDBOX_FIELD,
        PROGRESS_FIELD,
        { "name", RPC_NAME, RPC_REQUIRED, offsetof(Params, name), "The new sandbox's name." },
        SNAPSHOT_FIELD(RPC_OPTIONAL, "Take the disks from this snapshot. Default: as they are now."),
        { 0 },
};

static int clone_sandbox(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Params *wanted = params;
        Caller caller = api_caller(call);
        scoped(sandbox_unref) Sandbox *made = NULL;
        int r = sandbox_clone(api_sandbox(), &caller, wanted->name, wanted->snapshot, &made, error);
        return r < 0 ? r : sandbox_describe(made, result, error);
}

const RpcMethod snapshot_methods[] = {
        { "snapshot.create", create, create_fields, sizeof(Params),
          "Copies a sandbox's two disks, but no shared folder. A running guest stands still meanwhile.",
          "The snapshot: `name`, `sandbox`, `label`, `created`, `state`, `flushed`, `image`, `disk_bytes` and "
          "`problem`.",
          ON_SANDBOX },
        { "snapshot.list", list, sandbox_only_fields, sizeof(Target), "Lists a sandbox's snapshots, oldest first.",
          "A list of snapshots.", ON_SANDBOX },
        { "snapshot.remove", remove_snapshot, remove_fields, sizeof(Params), "Removes a snapshot.", "Nothing.",
          ON_SANDBOX },
        { "snapshot.restore", restore, restore_fields, sizeof(Params),
          "Replaces a sandbox's disks with a copy of a snapshot's. A running sandbox is restarted.", "The sandbox.",
          ON_SANDBOX },
        { "sandbox.clone", clone_sandbox, clone_fields, sizeof(Params),
          "Creates a stopped sandbox with another's settings and lasting access, and a copy of its disks.",
          "The new sandbox.", ON_SANDBOX },
        { 0 },
};
