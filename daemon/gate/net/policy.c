#include "daemon/gate/net/policy.h"

static const RpcField entry = { .type = RPC_JSON };

static const RpcField ca_fields[] = {
        { "certificate", RPC_STRING, RPC_REQUIRED, offsetof(PolicyCa, certificate), "PEM." },
        { "key", RPC_STRING, RPC_REQUIRED, offsetof(PolicyCa, key), "PEM." },
        { 0 },
};

const RpcField policy_fields[] = {
        { "offline", RPC_BOOL, RPC_OPTIONAL, offsetof(Policy, offline), "Overrides every rule." },
        { "rules", RPC_LIST, RPC_OPTIONAL, offsetof(Policy, rules), "What is allowed.", .item = &entry },
        { "deny", RPC_LIST, RPC_OPTIONAL, offsetof(Policy, deny), "What the administrator denies.", .item = &entry },
        { "secrets", RPC_LIST, RPC_OPTIONAL, offsetof(Policy, secrets), "Without their values.", .item = &entry },
        { "ca", RPC_OBJECT, RPC_REQUIRED, offsetof(Policy, ca), "The sandbox's CA.", .fields = ca_fields },
        { "trust", RPC_STRING, RPC_REQUIRED, offsetof(Policy, trust), "The CAs that vouch for origins." },
        { 0 },
};

Policy *policy_new(const Policy *decoded, json_t *source) {
        Policy *policy = xnew(Policy);
        *policy = *decoded;
        policy->source = json_incref(source);
        policy->index = rules_index(policy->rules);
        return policy;
}

void policy_free(Policy *policy) {
        if (!policy)
                return;
        json_decref(policy->source);
        json_decref(policy->index);
        free(policy);
}

static RuleVerdict judge(const Policy *policy, const char *host, uint16_t port) {
        json_auto_t *rules = policy_rules_for(policy, host);
        return rules_judge(rules, host, port);
}

bool policy_needs_inspection(const Policy *policy, const char *host, uint16_t port) {
        for (size_t i = 0; i < json_array_size(policy->secrets); i++)
                if (rules_judge(json_object_get(json_array_get(policy->secrets, i), "hosts"), host, port).rule)
                        return true;
        return judge(policy, host, port).narrowed;
}

const char *policy_objection(const Policy *policy, const char *host, uint16_t port, Passage passage) {
        if (!policy)
                return "the gate has no rules";
        if (policy->offline)
                return "the sandbox is offline";
        if (rules_denying(policy->deny, host, port))
                return "the administrator denies it";
        if (passage.once)
                return NULL;

        RuleVerdict verdict = judge(policy, host, port);
        if (!verdict.rule)
                return "no rule allows it any more";
        if (passage.private && !verdict.lan)
                return "its rule no longer allows a private address";
        if (passage.spliced && policy_needs_inspection(policy, host, port))
                return "its requests must now be inspected";
        return NULL;
}

bool policy_names_host(const Policy *policy, const char *host) {
        json_auto_t *rules = policy ? policy_rules_for(policy, host) : NULL;
        return json_array_size(rules) > 0;
}
