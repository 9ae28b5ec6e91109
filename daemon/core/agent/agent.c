#include "daemon/core/agent/agent.h"

#include <string.h>

#include "daemon/core/agent/definition.h"
#include "daemon/core/agent/pin.h"
#include "daemon/core/network.h"
#include "daemon/core/secret.h"

static const json_t *own_definition(const json_t *setup, const char *name) {
        return json_object_get(json_object_get(setup, "agent_definitions"), name);
}

/* {NAME: definition}, without any whose installed definition has gone. */
static json_t *resolve_all(const Config *config, const json_t *setup) {
        const json_t *names = json_object_get(setup, "agents");
        json_t *agents = json_object();
        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                json_object_set_new(agents, name, definition_resolve(config, name, own_definition(setup, name)));
        }
        return agents;
}

json_t *agent_of(const Sandbox *sandbox, const char *name) {
        json_auto_t *agents = resolve_all(sandbox->daemon->config, sandbox->setup);
        return json_incref(json_object_get(agents, name));
}

static json_t *list_of(const json_t *definition, const char *key) {
        json_t *list = json_array();
        json_array_extend(list, json_object_get(definition, key));
        return list;
}

static json_t *install_step(const char *name, const json_t *definition) {
        const char *script = json_get_string(definition, "install");
        return json_pack("{ss so ss so}", "name", name, "tools", list_of(definition, "tools"), "install",
                         script ? script : "", "hosts", list_of(definition, "install_hosts"));
}

json_t *agents_install_steps_of(const Config *config, const json_t *setup) {
        json_auto_t *agents = resolve_all(config, setup);
        json_t *steps = json_array(), *definition;
        const char *name;
        json_object_foreach(agents, name, definition) {
                const json_t *installed = json_object_get(config->agents, name);
                json_auto_t *usual = installed ? install_step(name, installed) : NULL;
                json_t *step = install_step(name, definition);
                json_object_set_new(step, "shared", json_boolean(json_equal(step, usual)));

                size_t at = 0;
                while (at < json_array_size(steps) &&
                       strcmp(json_get_string(json_array_get(steps, at), "name"), name) < 0)
                        at++;
                json_array_insert_new(steps, at, step);
        }
        return steps;
}

json_t *agents_install_steps(const Sandbox *sandbox) {
        return agents_install_steps_of(sandbox->daemon->config, sandbox->setup);
}

int agents_check(const Config *config, const json_t *setup, Error *error) {
        const json_t *names = json_object_get(setup, "agents");
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                json_auto_t *definition = NULL;
                /* One that was stored before the pin has no effect, and must not keep the sandbox from its image. */
                const json_t *own = pin_gateway(config, name) ? NULL : own_definition(setup, name);
                r = definition_get(config, name, own, &definition, error);
        }
        return r;
}

static int env_check(const Config *config, const json_t *setup, const json_t *env, Error *error) {
        json_auto_t *pinned = agents_pinned_env(config, setup);
        const char *variable;
        json_t *url;
        json_object_foreach(pinned, variable, url)
                if (json_object_get(env, variable) && !json_equal(json_object_get(env, variable), url))
                        return error_set(error, EACCES, "Only the administrator can change that, in sbxd.yaml.",
                                         "the administrator has pinned %s to %s", variable, json_string_value(url));
        return 0;
}

/* Only what the change touches is checked, so that a later pin or upgrade never blocks taking something away. */
int agents_check_change(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *setup, Error *error) {
        const Config *config = sandbox->daemon->config;
        const json_t *names = json_object_get(setup, "agents");
        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                const json_t *given = json_object_get(settings->setup.agent_definitions, name);
                json_auto_t *definition = NULL;
                int r = given || !setup_has(sandbox->setup, "agents", name)
                                ? definition_get(config, name, given, &definition, error)
                                : 0;
                if (r < 0)
                        return r;
        }
        return env_check(config, setup, settings->env, error);
}

static const Secret *secret_of(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name) {
        /* A sandbox without an id has no secrets of its own. */
        return secret_for(sandbox ? sandbox : &(Sandbox){ .daemon = daemon, .owner = owner }, name);
}

const char *agent_choose_secret(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const json_t *definition) {
        const Secret *newest = NULL;
        const char *name, *chosen = NULL;
        json_t *hosts;
        json_object_foreach(json_object_get(definition, "secrets"), name, hosts) {
                const Secret *secret = secret_of(daemon, owner, sandbox, name);
                if (secret && sandbox && json_object_get(network_secrets(sandbox), secret_principal_name(name)))
                        return name;
                if (secret && (!newest || secret->updated_ms > newest->updated_ms)) {
                        newest = secret;
                        chosen = name;
                }
        }
        return chosen;
}

static void text_append(char **text, const char *separator, const char *more) {
        scoped_free char *start = *text;
        *text = start ? xasprintf("%s%s%s", start, separator, more) : xstrdup(more);
}

static char *set_command(const char *secret, const json_t *hosts) {
        json_auto_t *known = secret_known_hosts(secret);
        char *command = xasprintf("sbxctl secret set %s", secret);
        for (size_t i = 0; !json_equal(known, hosts) && i < json_array_size(hosts); i++) {
                const char *host = json_string_value(json_array_get(hosts, i));
                scoped_free char *word = xasprintf(strpbrk(host, "*[") ? "'%s'" : "%s", host);
                text_append(&command, " --host ", word);
        }
        return command;
}

int agent_check_secret(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name, const json_t *definition,
                       Error *error) {
        json_t *secrets = json_object_get(definition, "secrets"), *hosts;
        if (json_object_size(secrets) == 0 || agent_choose_secret(daemon, owner, sandbox, definition))
                return 0;

        const char *secret, *subscription = json_get_string(json_object_get(definition, "login"), "secret");
        scoped_free char *names = NULL, *commands = NULL;
        json_object_foreach(secrets, secret, hosts) {
                scoped_free char *command = set_command(secret, hosts);
                text_append(&names, " or ", secret);
                if (!streq(secret, subscription))
                        text_append(&commands, "` or `", command);
        }

        scoped_free char *hint = commands ? xasprintf("Run `%s` and paste your key.", commands) : NULL;
        scoped_free char *login = xasprintf("With a subscription, run `sbxctl login %s`.", name);
        if (subscription)
                text_append(&hint, " ", login);
        return error_set(error, ENOENT, hint, "%s needs the secret %s, and you have not set %s", name, names,
                         json_object_size(secrets) > 1 ? "any of them" : "it");
}

static bool list_has(const json_t *list, const char *text) {
        for (size_t i = 0; i < json_array_size(list); i++)
                if (streq(json_string_value(json_array_get(list, i)), text))
                        return true;
        return false;
}

static json_t *secrets_of_all(json_t *agents) {
        json_t *secrets = json_object(), *definition;
        const char *name;
        json_object_foreach(agents, name, definition)
                json_object_update(secrets, json_object_get(definition, "secrets"));
        return secrets;
}

static bool names_any(const json_t *list, const json_t *definition) {
        for (size_t i = 0; i < json_array_size(list); i++)
                if (json_object_get(json_object_get(definition, "secrets"), json_string_value(json_array_get(list, i))))
                        return true;
        return false;
}

void agents_plan_secrets(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *setup, json_t **give,
                         json_t **take) {
        Daemon *daemon = sandbox->daemon;
        json_auto_t *before = resolve_all(daemon->config, sandbox->setup), *after = resolve_all(daemon->config, setup);
        json_auto_t *were_needed = secrets_of_all(before), *needed = secrets_of_all(after);
        json_array_extend(*give = json_array(), settings->secrets);
        json_array_extend(*take = json_array(), settings->remove_secrets);

        const char *name;
        json_t *value;
        json_object_foreach(were_needed, name, value)
                if (!json_object_get(needed, name) && json_object_get(network_secrets(sandbox), name) &&
                    !list_has(*take, name) && !list_has(*give, name))
                        json_array_append_new(*take, json_string(name));

        json_object_foreach(after, name, value) {
                const char *secret = agent_choose_secret(daemon, sandbox->owner, sandbox, value);
                if (secret && !json_object_get(before, name) && !names_any(*give, value) && !list_has(*take, secret))
                        json_array_append_new(*give, json_string(secret));
        }
}

static void rule_append(json_t *rules, const Config *config, const char *agent, const RuleSpec *spec) {
        json_t *rule;
        if (rule_new(config, spec, &rule, NULL) < 0)
                return;
        json_object_set_new(rule, "agent", json_string(agent));
        json_array_append_new(rules, rule);
}

json_t *agents_rules(const Sandbox *sandbox) {
        const Config *config = sandbox->daemon->config;
        json_auto_t *agents = resolve_all(config, sandbox->setup);
        json_t *rules = json_array(), *definition;
        const char *name;
        json_object_foreach(agents, name, definition) {
                const json_t *hosts = json_object_get(definition, "hosts");
                for (size_t i = 0; i < json_array_size(hosts); i++)
                        rule_append(rules, config, name, &(RuleSpec){ json_string_value(json_array_get(hosts, i)) });

                /* Otherwise the gateway comes with the secret. */
                const char *url = pin_gateway(config, name);
                scoped_free char *gateway = url ? pin_host(url) : NULL;
                if (gateway && json_object_size(json_object_get(definition, "secrets")) == 0)
                        rule_append(rules, config, name, &(RuleSpec){ gateway, .lan = true });
        }
        return rules;
}

json_t *agents_env(const Sandbox *sandbox) {
        json_auto_t *agents = resolve_all(sandbox->daemon->config, sandbox->setup);
        json_t *env = json_object(), *definition;
        const char *name;
        json_object_foreach(agents, name, definition)
                json_object_update(env, json_object_get(definition, "env"));
        return env;
}

json_t *agents_pinned_env(const Config *config, const json_t *setup) {
        json_auto_t *agents = resolve_all(config, setup);
        json_t *env = json_object(), *definition;
        const char *name;
        json_object_foreach(agents, name, definition) {
                const json_t *variables = json_object_get(definition, "gateway_env");
                for (size_t i = 0; pin_gateway(config, name) && i < json_array_size(variables); i++)
                        json_object_set_new(env, json_string_value(json_array_get(variables, i)),
                                            json_string(pin_gateway(config, name)));
        }
        return env;
}
