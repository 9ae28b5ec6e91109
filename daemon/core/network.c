/* A sandbox's network settings, and changes to them. */
#include "daemon/core/network.h"

#include "daemon/core/audit.h"
#include "daemon/core/secret.h"
#include "daemon/core/session.h"
#include "proto/log.h"
#include "proto/rule.h"
#include "proto/units.h"

#define DEADLINE_CHECK_MS 60000 /* timers stand still while the host sleeps */

Network *network_new(void) {
        Network *network = xnew(Network);
        network->settings = json_pack("{sb sb s[] s{}}", "ask", false, "offline", false, "rules", "secrets");
        network->denied = json_array();
        return network;
}

void network_free(Network *network) {
        event_clear(&network->deadline_timer);
        json_decref(network->settings);
        json_decref(network->compiled);
        json_decref(network->index);
        json_decref(network->told_guest);
        json_decref(network->denied);
        free(network->sealed_ca);
        free(network);
}

json_t *network_rules(const Sandbox *sandbox) {
        return json_object_get(sandbox->network->settings, "rules");
}

json_t *network_secrets(const Sandbox *sandbox) {
        return json_object_get(sandbox->network->settings, "secrets");
}

bool network_is(const Sandbox *sandbox, const char *flag) {
        return json_get_bool(sandbox->network->settings, flag);
}

json_t *owner_rules(Daemon *daemon, uid_t owner) {
        scoped_free char *key = xasprintf("%u", owner);
        return json_object_get(daemon->owner_rules, key);
}

static void owner_rules_set(Daemon *daemon, uid_t owner, json_t *rules) {
        scoped_free char *key = xasprintf("%u", owner);
        json_object_set(daemon->owner_rules, key, rules);
}

int networks_open(Daemon *daemon, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_owner_rules_list(daemon->store, &rows, error);
        daemon->owner_rules = json_object();
        for (size_t i = 0; i < json_array_size(rows); i++) {
                const json_t *row = json_array_get(rows, i);
                owner_rules_set(daemon, (uid_t)json_get_uint(row, "owner"), json_object_get(row, "rules"));
        }
        return r;
}

int network_save(Sandbox *sandbox, const json_t *settings, Error *error) {
        return store_network_put(sandbox->daemon->store,
                                 json_pack("{ss sO ss?}", "sandbox", sandbox->id, "settings", settings, "sealed_ca",
                                           sandbox->network->sealed_ca),
                                 error);
}

/* A change under way: what is recorded of it, and whether any of it gives access. */
typedef struct Change {
        Sandbox *sandbox;
        const char *by;
        bool widens;
        int r;
        Error *error;
} Change;

static void change_record(Change *change, const char *gate, const char *action, const char *target, bool allows,
                          const char *detail) {
        AuditEntry entry = { gate, action, target, allows ? "allow" : "deny", change->by, detail };
        change->widens |= allows;
        if (!allows)
                audit_record(change->sandbox, &entry, NULL);
        else if (change->r == 0)
                change->r = audit_record(change->sandbox, &entry, change->error);
}

static void record_rule(Change *change, const json_t *rule, bool added, bool always) {
        scoped_free char *summary = rule_summarise(rule);
        scoped_free char *detail =
                xasprintf("%s%s%s", summary, summary[0] && always ? "; " : "", always ? "for all your sandboxes" : "");
        if (!rule_is_denial(rule))
                change_record(change, "network", added ? "allow" : "disallow", json_get_string(rule, "rule"), added,
                              detail);
}

/* Edits only remove and append, so one pass finds both. */
static void record_rules(Change *change, const json_t *before, const json_t *after, bool always) {
        size_t kept = 0;
        for (size_t i = 0; i < json_array_size(before); i++)
                if (json_array_get(before, i) == json_array_get(after, kept))
                        kept++;
                else
                        record_rule(change, json_array_get(before, i), false, always);
        for (; kept < json_array_size(after); kept++)
                record_rule(change, json_array_get(after, kept), true, always);
}

static void record_settings(Change *change, const json_t *before, const json_t *after) {
        record_rules(change, json_object_get(before, "rules"), json_object_get(after, "rules"), false);

        bool offline = json_get_bool(after, "offline"), ask = json_get_bool(after, "ask");
        if (offline != json_get_bool(before, "offline"))
                change_record(change, "network", offline ? "go offline" : "go online", NULL, !offline, NULL);
        if (ask != json_get_bool(before, "ask"))
                change_record(change, "network", ask ? "ask" : "stop asking", NULL, ask, NULL);

        json_t *had = json_object_get(before, "secrets"), *has = json_object_get(after, "secrets"), *placeholder;
        const char *name;
        json_object_foreach(had, name, placeholder)
                if (!json_object_get(has, name))
                        change_record(change, "credential", "take", name, false, NULL);
        json_object_foreach(has, name, placeholder)
                if (!json_object_get(had, name))
                        change_record(change, "credential", "give", name, true, NULL);
}

static int refuse_unstored(Error *error) {
        Error cause = *error;
        return error_set(error, cause.code, "It comes back when sbxd restarts. Take it away again then.",
                         "it is taken away, but that could not be stored: %s", cause.message);
}

static void deadline_review(Sandbox *sandbox);

static int settings_commit(Sandbox *sandbox, json_t *settings, const char *by, Error *error) {
        Network *network = sandbox->network;
        if (sandbox->removed)
                return error_set(error, ENOENT, NULL, "'%s' was removed meanwhile", sandbox->name);
        if (json_equal(settings, network->settings))
                return 0;

        Change change = { .sandbox = sandbox, .by = by, .error = error };
        record_settings(&change, network->settings, settings);
        int r = change.r < 0 ? change.r : network_save(sandbox, settings, error);
        if (r < 0 && change.widens)
                return r;

        json_decref(network->settings);
        network->settings = json_incref(settings);
        deadline_review(sandbox);
        network_publish(sandbox);
        if (r < 0)
                return refuse_unstored(error);
        return sandbox->ephemeral ? 0 : daemon_sync(sandbox->daemon, error);
}

static int owner_rules_commit(Sandbox *sandbox, json_t *rules, Error *error) {
        Daemon *daemon = sandbox->daemon;
        Change change = { .sandbox = sandbox, .by = "user", .error = error };
        record_rules(&change, owner_rules(daemon, sandbox->owner), rules, true);
        int r = change.r < 0
                        ? change.r
                        : store_owner_rules_put(
                                  daemon->store,
                                  json_pack("{sI sO}", "owner", (json_int_t)sandbox->owner, "rules", rules), error);
        if (r < 0 && change.widens)
                return r;

        owner_rules_set(daemon, sandbox->owner, rules);
        network_publish_owner(daemon, sandbox->owner);
        return r < 0 ? refuse_unstored(error) : daemon_sync(daemon, error);
}

static json_t *settings_copy(const Sandbox *sandbox) {
        json_t *copy = json_copy(sandbox->network->settings);
        json_object_set_new(copy, "rules", json_copy(network_rules(sandbox)));
        json_object_set_new(copy, "secrets", json_copy(network_secrets(sandbox)));
        return copy;
}

static json_t *owner_rules_copy(const Sandbox *sandbox) {
        json_t *rules = owner_rules(sandbox->daemon, sandbox->owner);
        return rules ? json_copy(rules) : json_array();
}

static int rule_put(Sandbox *sandbox, json_t *rules, json_t *rule, Error *error) {
        const Config *config = sandbox->daemon->config;
        HostPattern pattern;
        if (!rule_is_denial(rule) && host_pattern_parse(json_get_string(rule, "rule"), &pattern, NULL) == 0 &&
            rules_denying(network_denied_by_administrator(sandbox->daemon), pattern.host, pattern.port))
                return error_set(error, EACCES, "Only the administrator can change that, in sbxd.yaml.",
                                 "the administrator denies %s", json_get_string(rule, "rule"));
        return rule_list_add(config, rules, rule, error);
}

static int rules_check_size(const json_t *rules, Error *error) {
        if (json_dumpb(rules, NULL, 0, JSON_COMPACT) > LIMIT_RULES_BYTES / 2)
                return error_set(error, EDQUOT, "Remove some, or use a wildcard.", "the rules would be over %s",
                                 size_format(LIMIT_RULES_BYTES / 2).text);
        return 0;
}

int network_add_rule(Sandbox *sandbox, json_t *rule, bool always, Error *error) {
        json_auto_t *edited = always ? owner_rules_copy(sandbox) : settings_copy(sandbox);
        json_t *rules = always ? edited : json_object_get(edited, "rules");
        int r = rule_put(sandbox, rules, rule, error);
        if (r == 0 && !rule_is_denial(rule))
                r = rules_check_size(rules, error);
        if (r < 0)
                return r;
        return always ? owner_rules_commit(sandbox, edited, error) : settings_commit(sandbox, edited, "user", error);
}

static int rule_take(Sandbox *sandbox, json_t *rules, const char *text, char **canonical, Error *error) {
        /* A stored rule that no longer parses can still be removed by its exact text. */
        if (rule_list_remove(rules, text)) {
                *canonical = xstrdup(text);
                return 0;
        }
        int r = rule_text_parse(sandbox->daemon->config, text, canonical, error);
        if (r < 0 || rule_list_remove(rules, *canonical))
                return r;

        json_auto_t *shared = owner_rules_copy(sandbox);
        if (rule_list_remove(shared, *canonical))
                return error_set(error, ENOENT, "Remove it with `sbxctl disallow --always`.",
                                 "%s is a rule for all your sandboxes", *canonical);
        return error_set(error, ENOENT, "`sbxctl show` lists its rules. Those of a secret or an agent go with it.",
                         "'%s' has no rule %s", sandbox->name, *canonical);
}

int network_remove_rule(Sandbox *sandbox, const char *text, bool always, json_t **result, Error *error) {
        json_auto_t *edited = always ? owner_rules_copy(sandbox) : settings_copy(sandbox);
        scoped_free char *canonical = NULL;
        int r = rule_take(sandbox, always ? edited : json_object_get(edited, "rules"), text, &canonical, error);
        if (r == 0)
                r = always ? owner_rules_commit(sandbox, edited, error)
                           : settings_commit(sandbox, edited, "user", error);
        if (r < 0)
                return r;

        HostPattern pattern;
        const json_t *other = host_pattern_parse(canonical, &pattern, NULL) < 0
                                      ? NULL
                                      : network_judge(sandbox, pattern.host, pattern.port ? pattern.port : 443).rule;
        *result = json_pack("{ss ss?}", "rule", canonical, "still_through", json_get_string(other, "by"));
        return 0;
}

static int edit_rules(Sandbox *sandbox, const SandboxSettings *settings, json_t *rules, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(settings->remove_allow); i++) {
                scoped_free char *canonical = NULL;
                r = rule_take(sandbox, rules, json_string_value(json_array_get(settings->remove_allow, i)), &canonical,
                              error);
        }
        for (size_t i = 0; r == 0 && i < json_array_size(settings->allow); i++) {
                RuleSpec spec = { 0 };
                json_auto_t *rule = NULL;
                r = rpc_decode(rule_fields, json_array_get(settings->allow, i), &spec, error);
                if (r == 0)
                        r = rule_new(sandbox->daemon->config, &spec, &rule, error);
                if (r == 0)
                        r = rule_put(sandbox, rules, rule, error);
        }
        return r == 0 && json_array_size(settings->allow) > 0 ? rules_check_size(rules, error) : r;
}

static int edit_secrets(Sandbox *sandbox, const SandboxSettings *settings, json_t *secrets, Error *error) {
        for (size_t i = 0; i < json_array_size(settings->remove_secrets); i++) {
                const char *name = json_string_value(json_array_get(settings->remove_secrets, i));
                if (json_object_del(secrets, secret_principal_name(name)) < 0)
                        return error_set(error, ENOENT, "`sbxctl show` lists its secrets.", "'%s' has no secret %s",
                                         sandbox->name, name);
        }

        for (size_t i = 0; i < json_array_size(settings->secrets); i++) {
                const char *name = secret_principal_name(json_string_value(json_array_get(settings->secrets, i)));
                const Secret *secret = secret_for(sandbox, name);
                scoped_free char *hint = xasprintf("Set it first, with `sbxctl secret set %s`.", name);
                if (!secret)
                        return error_set(error, ENOENT, hint, "you have no secret %s", name);
                if (!json_object_get(secrets, name))
                        json_object_set_new(secrets, name, secret_new_placeholder(sandbox->daemon, secret));
        }

        if (json_object_size(secrets) > LIMIT_SANDBOX_SECRETS)
                return error_set(error, EDQUOT, NULL, "a sandbox can have at most %d secrets", LIMIT_SANDBOX_SECRETS);
        return 0;
}

static int settings_edit(Sandbox *sandbox, const SandboxSettings *settings, json_t *edited, Error *error) {
        if (settings->ask != RPC_UNSET)
                json_object_set_new(edited, "ask", json_boolean(settings->ask == RPC_TRUE));
        if (settings->offline != RPC_UNSET)
                json_object_set_new(edited, "offline", json_boolean(settings->offline == RPC_TRUE));
        int r = edit_rules(sandbox, settings, json_object_get(edited, "rules"), error);
        return r < 0 ? r : edit_secrets(sandbox, settings, json_object_get(edited, "secrets"), error);
}

int network_check_settings(Sandbox *sandbox, const SandboxSettings *settings, Error *error) {
        json_auto_t *edited = settings_copy(sandbox);
        return settings_edit(sandbox, settings, edited, error);
}

int network_apply_settings(Sandbox *sandbox, const SandboxSettings *settings, Error *error) {
        json_auto_t *edited = settings_copy(sandbox);
        int r = settings_edit(sandbox, settings, edited, error);
        return r < 0 ? r : settings_commit(sandbox, edited, "user", error);
}

int network_replace_settings(Sandbox *sandbox, json_t *settings, Error *error) {
        return settings_commit(sandbox, settings, "user", error);
}

static bool has_passed(const Sandbox *sandbox, const json_t *rule) {
        uint64_t session = json_get_uint(rule, "session");
        return rule_is_passing(rule) &&
               (json_get_uint(rule, "deadline") <= now_realtime_ms() || (session && !session_find(sandbox, session)) ||
                !sandbox->machine || !streq(json_get_string(rule, "vm"), sandbox->machine->vm.id));
}

static void passing_run(Sandbox *sandbox) {
        json_auto_t *edited = settings_copy(sandbox);
        json_t *rules = json_object_get(edited, "rules");
        for (size_t i = json_array_size(rules); i-- > 0;)
                if (has_passed(sandbox, json_array_get(rules, i)))
                        json_array_remove(rules, i);

        Error error;
        if (settings_commit(sandbox, edited, "sbxd", &error) < 0 && !sandbox->removed)
                log_error("%s: %s", sandbox->name, error.message);
        deadline_review(sandbox);
}

void network_review_passing(Sandbox *sandbox) {
        if (sandbox->network->deadline_timer)
                sandbox_spawn(sandbox, passing_run);
}

static void on_deadline(evutil_socket_t fd, short what, void *userdata) {
        network_review_passing(userdata);
}

static void deadline_review(Sandbox *sandbox) {
        const json_t *rules = network_rules(sandbox);
        uint64_t now = now_realtime_ms(), first = UINT64_MAX;
        for (size_t i = 0; i < json_array_size(rules); i++)
                if (rule_is_passing(json_array_get(rules, i)))
                        first = MIN(first, json_get_uint(json_array_get(rules, i), "deadline"));

        event_clear(&sandbox->network->deadline_timer);
        if (first == UINT64_MAX || sandbox->removed)
                return;
        sandbox->network->deadline_timer = must(evtimer_new(sandbox->daemon->base, on_deadline, sandbox));
        timer_arm(sandbox->network->deadline_timer, MIN(MAX(first, now) - now, DEADLINE_CHECK_MS));
}

int network_load(Sandbox *sandbox, Error *error) {
        json_auto_t *row = NULL;
        int r = store_network_get(sandbox->daemon->store, sandbox->id, &row, error);
        if (r < 0 || !row)
                return r;
        json_object_update(sandbox->network->settings, json_object_get(row, "settings"));
        sandbox->network->sealed_ca = xstrdup(json_get_string(row, "sealed_ca"));
        deadline_review(sandbox);
        network_review_passing(sandbox);
        return 0;
}
