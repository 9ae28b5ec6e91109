/* What a sandbox's rules and secrets add up to, and telling that to its gate and its guest. */
#include "daemon/core/agent/agent.h"
#include "daemon/core/agent/pin.h"
#include "daemon/core/authority.h"
#include "daemon/core/monitor/monitor.h"
#include "daemon/core/network.h"
#include "daemon/core/secret.h"
#include "daemon/core/trust.h"
#include "proto/limits.h"
#include "proto/log.h"
#include "proto/rule.h"

#define POLICY_TIMEOUT_MS (LIMIT_GATE_POLICY_SECONDS * 1000)
#define GUEST_COURTESY_MS 15000

json_t *rule_describe(const json_t *rule, const char *scope, const char *secret) {
        return json_pack("{sO? sO? sb sO? sO? ss ss?}", "rule", json_object_get(rule, "rule"), "decision",
                         json_object_get(rule, "decision"), "lan", json_get_bool(rule, "lan"), "methods",
                         json_object_get(rule, "methods"), "paths", json_object_get(rule, "paths"), "scope",
                         rule_is_passing(rule) ? "session" : scope, "secret", secret);
}

static void describe_all(json_t *list, const json_t *rules, const char *scope, const char *secret) {
        for (size_t i = 0; i < json_array_size(rules); i++)
                json_array_append_new(list, rule_describe(json_array_get(rules, i), scope, secret));
}

/* Where the gate may send a secret. */
static json_t *bound_hosts(const Sandbox *sandbox, const char *name) {
        const Secret *secret = secret_for(sandbox, name);
        json_t *gateways = secret ? pin_secret_hosts(sandbox->daemon->config, name) : NULL;
        return gateways ? gateways : json_incref((json_t *)secret_hosts(secret));
}

static json_t *bound_rules(const Sandbox *sandbox, const char *name) {
        const Secret *secret = secret_for(sandbox, name);
        json_auto_t *gateways = secret ? pin_secret_hosts(sandbox->daemon->config, name) : NULL;
        if (!gateways)
                return secret_rules(secret);

        /* The administrator named them, so they may have private addresses. */
        json_t *rules = json_array();
        for (size_t i = 0; i < json_array_size(gateways); i++)
                json_array_append_new(rules, json_pack("{sO ss sb s[] s[]}", "rule", json_array_get(gateways, i),
                                                       "decision", "allow", "lan", true, "methods", "paths"));
        return rules;
}

static void describe_agents(json_t *list, const Sandbox *sandbox) {
        json_auto_t *rules = agents_rules(sandbox);
        for (size_t i = 0; i < json_array_size(rules); i++) {
                json_t *description = rule_describe(json_array_get(rules, i), "agent", NULL);
                json_object_set(description, "agent", json_object_get(json_array_get(rules, i), "agent"));
                json_array_append_new(list, description);
        }
}

json_t *network_describe_rules(const Sandbox *sandbox) {
        json_t *list = json_array(), *placeholder;
        describe_all(list, network_rules(sandbox), "sandbox", NULL);
        if (!sandbox->network->without_owner_rules)
                describe_all(list, owner_rules(sandbox->daemon, sandbox->owner), "always", NULL);
        describe_agents(list, sandbox);

        const char *name;
        json_object_foreach(network_secrets(sandbox), name, placeholder) {
                json_auto_t *rules = bound_rules(sandbox, name);
                describe_all(list, rules, "secret", name);
        }
        return list;
}

static const json_t *network_compiled(Sandbox *sandbox) {
        Network *network = sandbox->network;
        if (network->compiled)
                return network->compiled;

        json_auto_t *rules = network_describe_rules(sandbox);
        network->compiled = json_array();
        for (size_t i = 0; i < json_array_size(rules); i++)
                rule_compile(sandbox->daemon->config, json_array_get(rules, i), network->compiled);

        if (json_dumpb(network->compiled, NULL, 0, JSON_COMPACT) > LIMIT_RULES_BYTES) {
                log_warning("%s has too many rules, so none of them holds", sandbox->name);
                json_array_clear(network->compiled);
        }
        json_decref(network->index);
        network->index = rules_index(network->compiled);
        return network->compiled;
}

RuleVerdict network_judge(Sandbox *sandbox, const char *host, uint16_t port) {
        const json_t *compiled = network_compiled(sandbox);
        json_auto_t *rules = rules_for_host(compiled, sandbox->network->index, host);
        return rules_judge(rules, host, port);
}

static json_t *patterns_parse(const json_t *texts) {
        json_t *patterns = json_array();
        for (size_t i = 0; i < json_array_size(texts); i++) {
                HostPattern pattern;
                if (host_pattern_parse(json_string_value(json_array_get(texts, i)), &pattern, NULL) == 0)
                        json_array_append_new(patterns,
                                              json_pack("{ss si}", "host", pattern.host, "port", pattern.port));
        }
        return patterns;
}

const json_t *network_denied_by_administrator(Daemon *daemon) {
        if (!daemon->denied) {
                json_auto_t *texts = pin_denied_hosts(daemon->config);
                json_array_extend(texts, daemon->config->deny);
                daemon->denied = patterns_parse(texts);
        }
        return daemon->denied;
}

static int authority_get(Sandbox *sandbox, json_t **authority, Error *error) {
        Network *network = sandbox->network;
        const SealKey *key = &sandbox->daemon->seal_key;
        if (network->sealed_ca && unseal(key, sandbox->id, network->sealed_ca, authority, NULL) == 0)
                return 0;

        int r = authority_create(sandbox->id, authority, error);
        if (r < 0)
                return r;
        free(network->sealed_ca);
        network->sealed_ca = seal(key, sandbox->id, *authority);

        /* Unstored, it is only made anew by the next sbxd. */
        Error unstored;
        if (network_save(sandbox, network->settings, &unstored) < 0)
                log_warning("%s: %s", sandbox->name, unstored.message);
        return 0;
}

static json_t *policy_rules(Sandbox *sandbox) {
        const json_t *compiled = network_compiled(sandbox);
        json_t *rules = json_array();
        for (size_t i = 0; i < json_array_size(compiled); i++) {
                json_t *rule = json_copy(json_array_get(compiled, i));
                json_object_del(rule, "by");
                json_array_append_new(rules, rule);
        }
        return rules;
}

static json_t *policy_secrets(const Sandbox *sandbox) {
        json_t *secrets = json_array(), *placeholder;
        const char *name;
        json_object_foreach(network_secrets(sandbox), name, placeholder) {
                const Secret *secret = secret_for(sandbox, name);
                json_auto_t *hosts = bound_hosts(sandbox, name);
                if (secret)
                        json_array_append_new(secrets,
                                              json_pack("{ss ss sO so sb}", "name", name, "kind",
                                                        secret_is_aws(name) ? "aws" : "token", "placeholder",
                                                        placeholder, "hosts", patterns_parse(hosts), "issued_tokens",
                                                        json_get_bool(secret->definition, "issued_tokens")));
        }
        return secrets;
}

static int policy_send(Machine *machine, Error *error) {
        Sandbox *sandbox = machine->sandbox;
        uint64_t deadline = deadline_in(POLICY_TIMEOUT_MS);
        while (!machine->gate && !machine->halting && task_wait(&sandbox->changed, deadline))
                continue;
        /* First, since a new gate lets nothing out before it has a policy. */
        int r = monitor_tell_gate(machine, error);
        if (r < 0)
                return r;
        if (!machine->gate)
                return error_set(error, ENOTCONN, NULL, "its gate is out of reach");

        json_auto_t *authority = NULL;
        r = authority_get(sandbox, &authority, error);
        if (r < 0)
                return r;

        json_t *policy =
                json_pack("{sb so sO so sO ss}", "offline", network_is(sandbox, "offline"), "rules",
                          policy_rules(sandbox), "deny", network_denied_by_administrator(sandbox->daemon), "secrets",
                          policy_secrets(sandbox), "ca", authority, "trust", trust_bundle(sandbox->daemon));
        sandbox->network->gate_is_current = true;
        return task_call(machine->gate, "policy.set", must(policy), -1, POLICY_TIMEOUT_MS, NULL, error);
}

int network_tell_gate(Machine *unreferenced, Error *error) {
        scoped(machine_unref) Machine *machine = machine_ref(unreferenced);
        int r = policy_send(machine, error);
        if (r == 0)
                return 0;

        if (!machine->halted) {
                log_warning("the gate of %s did not take its policy: %s", machine->sandbox->name, error->message);
                Error unkilled;
                if (off_loop(gate_kill(machine->host, &machine->vm, &unkilled)) < 0)
                        log_error("%s: %s", machine->sandbox->name, unkilled.message);
        }
        return error_prefix(error, "cannot set up its network");
}

static json_t *guest_forges(const Sandbox *sandbox) {
        json_t *forges = json_array(), *placeholder;
        const char *name;
        json_object_foreach(network_secrets(sandbox), name, placeholder) {
                const char *username = secret_git_username(name);
                json_auto_t *bound = username ? bound_hosts(sandbox, name) : NULL;
                json_auto_t *hosts = patterns_parse(bound);
                for (size_t i = 0; i < json_array_size(hosts); i++) {
                        json_t *forge = json_array_get(hosts, i);
                        json_object_update_new(forge,
                                               json_pack("{ss sO}", "username", username, "placeholder", placeholder));
                        if (json_get_string(forge, "host")[0] != '*')
                                json_array_append(forges, forge);
                }
        }
        return forges;
}

static int guest_send(Machine *machine, bool only_changes, uint64_t timeout_ms, Error *error) {
        Sandbox *sandbox = machine->sandbox;
        Network *network = sandbox->network;
        json_auto_t *authority = NULL;
        int r = authority_get(sandbox, &authority, error);
        if (r < 0)
                return r;

        json_auto_t *setup = json_pack("{sO ss so}", "ca", json_object_get(authority, "certificate"), "trust",
                                       trust_extra(sandbox->daemon), "forges", guest_forges(sandbox));
        if (only_changes && json_equal(setup, network->told_guest))
                return 0;
        json_decref(network->told_guest);
        network->told_guest = json_incref(setup);
        return guest_call(machine, "network.setup", json_incref(setup), timeout_ms, NULL, error);
}

int network_tell_guest(Machine *machine, Error *error) {
        return guest_send(machine, false, GUEST_TIMEOUT_MS, error);
}

static void invalidate(Sandbox *sandbox) {
        json_decref(ptr_move(&sandbox->network->compiled));
        sandbox->network->gate_is_current = false;
}

static void publish_to_gate(Sandbox *sandbox) {
        if (!sandbox->removed)
                sandbox_set_state(sandbox, sandbox->state);
        /* One that is starting and has no gate yet is told when it gets one. */
        if (!sandbox->machine || sandbox->machine->halted ||
            (sandbox->state == SANDBOX_STARTING && !sandbox->machine->gate))
                return;

        Error logged;
        network_tell_gate(sandbox->machine, &logged);
}

static void publish_to_guest(Sandbox *sandbox) {
        Error error;
        if (sandbox->machine && sandbox->machine->connected &&
            guest_send(sandbox->machine, true, GUEST_COURTESY_MS, &error) < 0)
                log_warning("%s: %s", sandbox->name, error.message);
}

static void tell_machine(Sandbox *sandbox) {
        publish_to_gate(sandbox);
        publish_to_guest(sandbox);
}

void network_publish(Sandbox *sandbox) {
        invalidate(sandbox);
        tell_machine(sandbox);
}

void network_publish_owner(Daemon *daemon, uid_t owner) {
        scoped_free Sandbox **running = xcalloc(LIMIT_SANDBOXES_PER_USER, sizeof(Sandbox *));
        size_t count = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link) {
                if (sandbox->owner != owner)
                        continue;
                invalidate(sandbox);
                if (sandbox->machine && count < LIMIT_SANDBOXES_PER_USER)
                        running[count++] = sandbox_ref(sandbox);
        }

        /* Every gate comes first, so that a guest which stalls cannot keep access open for another sandbox. */
        for (size_t i = 0; i < count; i++)
                publish_to_gate(running[i]);
        for (size_t i = 0; i < count; i++) {
                publish_to_guest(running[i]);
                sandbox_unref(running[i]);
        }
}

void network_reload(Daemon *daemon) {
        json_decref(ptr_move(&daemon->denied));
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link) {
                invalidate(sandbox);
                if (sandbox->machine)
                        sandbox_spawn(sandbox, tell_machine);
        }
}
