/* rule.* and preset.* */
#include "daemon/api/api.h"
#include "daemon/core/network.h"
#include "daemon/core/preset.h"

typedef struct OnRule {
        Target target;
        RuleSpec spec;
        bool always;
} OnRule;

#define RULE_FIELD                                                                                     \
        {                                                                                              \
                "rule", RPC_STRING, RPC_REQUIRED, offsetof(OnRule, spec.rule),                         \
                        "`host`, `host:port`, `*.domain`, an address, or a preset such as `@npm`.", 1, \
                        LIMIT_RULE_BYTES                                                               \
        }
#define ALWAYS_FIELD \
        { "always", RPC_BOOL, RPC_OPTIONAL, offsetof(OnRule, always), "The rule is for all of the caller's sandboxes." }

static const RpcField add_fields[] = {
        SANDBOX_FIELD,
        RULE_FIELD,
        { "lan", RPC_BOOL, RPC_OPTIONAL, offsetof(OnRule, spec.lan), "Allow a private address." },
        { "methods", RPC_LIST, RPC_OPTIONAL, offsetof(OnRule, spec.methods), "Only these HTTP methods.", 0,
          LIMIT_RULE_PARTS, .item = &rule_method_field },
        { "paths", RPC_LIST, RPC_OPTIONAL, offsetof(OnRule, spec.paths), "Only paths that match one of these.", 0,
          LIMIT_RULE_PARTS, .item = &rule_path_field },
        ALWAYS_FIELD,
        { 0 },
};

static int add(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnRule *wanted = params;
        json_auto_t *rule = NULL;
        int r = rule_new(api_sandbox()->daemon->config, &wanted->spec, &rule, error);
        if (r == 0)
                r = network_add_rule(api_sandbox(), rule, wanted->always, error);
        if (r == 0)
                *result = rule_describe(rule, wanted->always ? "always" : "sandbox", NULL);
        return r;
}

static const RpcField remove_fields[] = {
        SANDBOX_FIELD,
        RULE_FIELD,
        ALWAYS_FIELD,
        { 0 },
};

static int remove_rule(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnRule *wanted = params;
        return network_remove_rule(api_sandbox(), wanted->spec.rule, wanted->always, result, error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = network_describe_rules(api_sandbox());
        return 0;
}

static int presets(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = preset_list(api_client(call)->daemon->config);
        return 0;
}

const RpcMethod rule_methods[] = {
        { "rule.add", add, add_fields, sizeof(OnRule), "Allows a host, at once and after restarts.", "The rule.",
          ON_SANDBOX },
        { "rule.remove", remove_rule, remove_fields, sizeof(OnRule),
          "Removes a rule and cuts its connections, or forgets a denial.",
          "`rule`, and `still_through`: another rule that allows the host, or null.", ON_SANDBOX },
        { "rule.list", list, sandbox_only_fields, sizeof(Target), "Lists every rule that applies to a sandbox.",
          "A list of rules.", ON_SANDBOX },
        { "preset.list", presets, NULL, 0, "Lists the presets.", "A list, each with `name` and `hosts`." },
        { 0 },
};
