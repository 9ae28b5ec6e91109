#include "daemon/core/agent/launch.h"

#include "daemon/core/agent/agent.h"
#include "daemon/core/agent/pin.h"
#include "daemon/core/network.h"
#include "daemon/core/secret.h"
#include "proto/rule.h"

/* For the agent's instructions. Scripts put it into JSON and TOML strings, so it has no quote, backslash or newline. */
#define NOTE                                                                                                           \
        "You work in an sbx sandbox: a Linux VM of your own, with sudo. Of the host you see only the folders that "    \
        "the user has shared, and you reach only the hosts that the user has allowed. For another folder of the "      \
        "host, call the tool request_folder of the MCP server sbx, with its absolute path and a reason; once it is "   \
        "granted, it is at that same path. When a connection is refused, call request_network. sandbox_status shows "  \
        "what you have, and what was refused. The user answers on the host, which can take a while: if the result is " \
        "that the request is still waiting, make the same call again. In a shell, use `sbx-agent request-folder "      \
        "PATH`, `sbx-agent request-network HOST` and `sbx-agent status`. Keys in your environment are placeholders, "  \
        "which work as they are with their own hosts."

void launch_clear(Launch *launch) {
        json_decref(launch->command);
        json_decref(launch->wrapped);
        json_decref(launch->env);
        *launch = (Launch){ 0 };
}

static bool is_repointed(const Sandbox *sandbox, const json_t *definition) {
        const json_t *variables = json_object_get(definition, "gateway_env"), *env = json_object_get(definition, "env");
        for (size_t i = 0; i < json_array_size(variables); i++) {
                const char *variable = json_string_value(json_array_get(variables, i));
                if (json_object_get(sandbox->env, variable) || json_object_get(env, variable))
                        return true;
        }
        return false;
}

static bool secret_reaches(const Secret *secret, const char *text) {
        const json_t *hosts = secret_hosts(secret);
        HostPattern wanted, bound;
        for (size_t i = 0; i < json_array_size(hosts); i++)
                if (host_pattern_parse(text, &wanted, NULL) == 0 &&
                    host_pattern_parse(json_string_value(json_array_get(hosts, i)), &bound, NULL) == 0 &&
                    (streq(bound.host, wanted.host) || host_matches(bound.host, wanted.host)))
                        return true;
        return false;
}

/* A definition never adds a host to a secret: only its owner may say where it goes. */
static void mention_other_hosts(Sandbox *sandbox, const Caller *caller, const char *agent, const json_t *definition,
                                const char *name) {
        const json_t *hosts = json_object_get(json_object_get(definition, "secrets"), name);
        const char *host = json_string_value(json_array_get(hosts, 0));
        json_auto_t *pinned = pin_secret_hosts(sandbox->daemon->config, name);
        if (pinned && !pin_gateway(sandbox->daemon->config, agent))
                caller_progress(caller, "The administrator has pinned %s to %s, so %s must be set to use that", name,
                                json_string_value(json_array_get(pinned, 0)), agent);
        else if (!pinned && !is_repointed(sandbox, definition) && !secret_reaches(secret_for(sandbox, name), host))
                caller_progress(caller,
                                "%s sends %s to %s, but the secret is for other hosts. To change that: "
                                "sbxctl secret set %s --host %s",
                                agent, name, host, name, host);
}

static int give_secret(Sandbox *sandbox, const Caller *caller, const char *agent, const json_t *definition,
                       Error *error) {
        int r = agent_check_secret(sandbox->daemon, sandbox->owner, sandbox, agent, definition, error);
        const char *name = agent_choose_secret(sandbox->daemon, sandbox->owner, sandbox, definition);
        if (r < 0 || !name)
                return r;

        mention_other_hosts(sandbox, caller, agent, definition, name);
        json_auto_t *names = json_pack("[s]", name);
        return network_apply_settings(sandbox, &(SandboxSettings){ .secrets = names }, error);
}

/* Standard input is the agent's, so the script gets none of it. */
static json_t *wrap(const char *agent, const char *prepare, json_t *command) {
        if (!prepare)
                return json_incref(command);
        json_t *wrapped =
                json_pack("[s s s++ s]", "/bin/sh", "-ec", "{ :\n", prepare, "\n} </dev/null\nexec \"$@\"", agent);
        json_array_extend(wrapped, command);
        return wrapped;
}

int launch_prepare(Sandbox *sandbox, const Caller *caller, const char *agent, const json_t *arguments, Launch *launch,
                   Error *error) {
        json_auto_t *definition = agent_of(sandbox, agent);
        scoped_free char *hint = xasprintf("Add it with `sbxctl set %s --agent %s`.", sandbox->name, agent);
        if (!definition)
                return error_set(error, ENOENT, hint, "'%s' has no agent %s", sandbox->name, agent);
        int r = give_secret(sandbox, caller, agent, definition, error);
        if (r < 0)
                return r;

        const char *gateway = pin_gateway(sandbox->daemon->config, agent);
        launch->command = json_array();
        json_array_extend(launch->command, json_object_get(definition, "command"));
        json_array_extend(launch->command, (json_t *)arguments);
        launch->wrapped = wrap(agent, json_get_string(definition, "prepare"), launch->command);
        launch->env = json_pack("{ss ss}", "SBX_NOTE", NOTE, "SBX_GATEWAY", gateway ? gateway : "");
        return 0;
}
