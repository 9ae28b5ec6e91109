/* agent.* */
#include "daemon/core/agent/agent.h"
#include "daemon/api/api.h"
#include "daemon/core/agent/definition.h"

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = definitions_describe(api_client(call)->daemon->config);
        return 0;
}

typedef struct Check {
        Target target;
        const char *agent;
        json_t *definition;
} Check;

static const RpcField check_fields[] = {
        { "agent", RPC_NAME, RPC_REQUIRED, offsetof(Check, agent), "The agent's name." },
        { "definition", RPC_JSON, RPC_OPTIONAL, offsetof(Check, definition), "The caller's own definition of it." },
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox),
          "A sandbox whose own secrets and definitions count too." },
        { 0 },
};

static int check(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Check *wanted = params;
        Client *client = api_client(call);
        Daemon *daemon = client->daemon;
        Sandbox *sandbox = api_sandbox();
        json_auto_t *definition = sandbox && !wanted->definition ? agent_of(sandbox, wanted->agent) : NULL;
        int r = definition ? 0 : definition_get(daemon->config, wanted->agent, wanted->definition, &definition, error);
        if (r == 0)
                r = agent_check_secret(daemon, client->owner.uid, sandbox, wanted->agent, definition, error);
        if (r == 0)
                *result = json_pack("{ss?}", "secret",
                                    agent_choose_secret(daemon, client->owner.uid, sandbox, definition));
        return r;
}

const RpcMethod agent_methods[] = {
        { "agent.list", list, NULL, 0, "Lists the installed definitions of agents, by name.", "A list of agents." },
        { "agent.check", check, check_fields, sizeof(Check),
          "Fails, and says what to do, unless the caller has a secret for this agent.",
          "`secret`: the one that it would use, or null if it needs none.", ON_SANDBOX },
        { 0 },
};
