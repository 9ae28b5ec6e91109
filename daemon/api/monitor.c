/* monitor.* */
#include "daemon/core/monitor/monitor.h"
#include "daemon/api/api.h"

typedef struct OnMonitor {
        Target target;
        MonitorChange change;
} OnMonitor;

#define SCOPE_FIELD \
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox), "Default: all of the caller's sandboxes." }

static const RpcField show_fields[] = { SCOPE_FIELD, { 0 } };

static int show(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return monitor_describe(client->daemon, client->owner.uid, api_sandbox(), result, error);
}

static const RpcField action = { .type = RPC_STRING,
                                 .choices = (const char *const[]){ "log", "ask", "deny", "default", NULL } };
static const RpcField host = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };

static const RpcField set_fields[] = {
        SCOPE_FIELD,
        { "actions", RPC_MAP, RPC_OPTIONAL, offsetof(OnMonitor, change.actions), "What each of these rules is to do.",
          0, LIMIT_MONITOR_RULES, .item = &action },
        { "remotes", RPC_LIST, RPC_OPTIONAL, offsetof(OnMonitor, change.remotes),
          "The hosts that count as the workspace's own remotes.", 0, LIMIT_MONITOR_REMOTES, .item = &host },
        { "reset", RPC_BOOL, RPC_OPTIONAL, offsetof(OnMonitor, change.reset), "End counts, alerts and approvals." },
        { 0 },
};

static int set(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        int r = monitor_change(client->daemon, client->owner.uid, api_sandbox(), &((const OnMonitor *)params)->change,
                               error);
        return r < 0 ? r : show(call, params, result, error);
}

const RpcMethod monitor_methods[] = {
        { "monitor.show", show, show_fields, sizeof(Target), "Lists the monitor's rules, and what they have counted.",
          "`rules`, each with `name`, `action`, `floor`, `alert`, `when` and `passes`. For a sandbox also `remotes`, "
          "`private_read`, `outside_content` and `needs_restart`.",
          ON_SANDBOX },
        { "monitor.set", set, set_fields, sizeof(OnMonitor), "Changes what the monitor's rules do, at once.",
          "As for `monitor.show`.", ON_SANDBOX },
        { 0 },
};
