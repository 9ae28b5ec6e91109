/* Pausing, and quotas. */
#include "daemon/api/api.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/power/quota.h"

static int pause_sandbox(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = sandbox_pause(api_sandbox(), error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

static int resume_sandbox(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = sandbox_resume(api_sandbox(), error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

static int get_quota(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        *result = quota_describe(client->daemon, client->owner.uid);
        return 0;
}

const RpcMethod power_methods[] = {
        { "sandbox.pause", pause_sandbox, sandbox_only_fields, sizeof(Target),
          "Stops a sandbox's processors, and keeps its memory. Calls that need its guest then fail.", "The sandbox.",
          ON_SANDBOX },
        { "sandbox.resume", resume_sandbox, sandbox_only_fields, sizeof(Target),
          "Lets a paused sandbox go on, and sets its clock.", "The sandbox.", ON_SANDBOX },
        { "quota.get", get_quota, NULL, 0, "Tells what the caller has, and may have.",
          "`sandboxes`, `cpus`, `memory_bytes` and `disk_bytes`, each with `used`, and `limit` or null." },
        { 0 },
};
