#include "daemon/core/agent/definition.h"

#include <dirent.h>
#include <string.h>

#include "daemon/core/agent/pin.h"
#include "daemon/core/rule-list.h"
#include "proto/agent-definition.h"
#include "proto/rule.h"
#include "proto/units.h"
#include "proto/yaml.h"

#define SUFFIX ".yaml"

static int variable_check(const char *name, Error *error) {
        if (!env_name_is_valid(name))
                return error_set(error, EINVAL, "Use letters, digits and '_'.", "'%s' is not the name of a variable",
                                 name);
        return 0;
}

static int secrets_check(json_t *secrets, Error *error) {
        const char *name;
        json_t *hosts;
        json_object_foreach(secrets, name, hosts) {
                int r = variable_check(name, error);
                for (size_t i = 0; r == 0 && i < json_array_size(hosts); i++)
                        r = host_pattern_parse(json_string_value(json_array_get(hosts, i)), &(HostPattern){ 0 }, error);
                if (r < 0)
                        return error_prefix(error, "secrets");
        }
        return 0;
}

static int rules_check(const Config *config, const json_t *definition, const char *key, Error *error) {
        const json_t *texts = json_object_get(definition, key);
        for (size_t i = 0; i < json_array_size(texts); i++) {
                json_auto_t *rule = NULL;
                if (rule_new(config, &(RuleSpec){ json_string_value(json_array_get(texts, i)) }, &rule, error) < 0)
                        return error_prefix(error, "%s", key);
        }
        return 0;
}

/* What the table cannot say. */
static int content_check(const json_t *definition, Error *error) {
        static const Config no_mirrors = { 0 };
        if (json_array_size(json_object_get(definition, "command")) == 0)
                return error_set(error, EINVAL, "Write it like `command: [program, --flag]`.", "it has no command");
        if (rules_check(&no_mirrors, definition, "hosts", error) < 0 ||
            rules_check(&no_mirrors, definition, "install_hosts", error) < 0 ||
            secrets_check(json_object_get(definition, "secrets"), error) < 0)
                return -EINVAL;

        const json_t *variables = json_object_get(definition, "gateway_env");
        for (size_t i = 0; i < json_array_size(variables); i++)
                if (variable_check(json_string_value(json_array_get(variables, i)), error) < 0)
                        return error_prefix(error, "gateway_env");
        return 0;
}

static int file_load(const char *folder, const char *file, json_t *definitions, Error *error) {
        scoped_free char *path = xasprintf("%s/%s", folder, file);
        scoped_free char *name = xasprintf("%.*s", (int)(strlen(file) - strlen(SUFFIX)), file);
        if (!name_is_valid(name))
                return error_set(error, EINVAL, "Use letters, digits, '.', '_' and '-'.",
                                 "%s: '%s' cannot be the name of an agent", path, name);

        scoped(settings_free) Settings *settings = NULL;
        int r = settings_read(path, agent_definition_fields, NULL, &settings, error);
        if (r < 0)
                return r;
        if (content_check(settings->document, error) < 0)
                return error_prefix(error, "%s", path);
        json_object_set(definitions, name, settings->document);
        return 0;
}

static int is_definition(const struct dirent *entry) {
        return entry->d_name[0] != '.' && ends_with(entry->d_name, SUFFIX);
}

int definitions_load(const char *folder, json_t **out, Error *error) {
        scoped_free struct dirent **entries = NULL;
        int count = scandir(folder, &entries, is_definition, alphasort), r = 0;
        if (count < 0)
                return error_system(error, errno, "cannot read the agents' definitions in %s", folder);

        json_auto_t *definitions = must(json_object());
        for (int i = 0; i < count; i++) {
                if (r == 0)
                        r = file_load(folder, entries[i]->d_name, definitions, error);
                free(entries[i]);
        }
        if (r == 0)
                *out = ptr_move(&definitions);
        return r;
}

json_t *definition_resolve(const Config *config, const char *name, const json_t *own) {
        json_t *installed = json_object_get(config->agents, name);
        if (!json_is_object(own) || pin_gateway(config, name))
                return json_incref(installed);

        json_t *definition = installed ? json_copy(installed) : json_object(), *value;
        const char *key;
        json_object_foreach((json_t *)own, key, value)
                if (!json_is_null(value))
                        json_object_set(definition, key, value);
        return definition;
}

static int refuse_unknown(const Config *config, const char *name, Error *error) {
        scoped_free const char **names = xcalloc(json_object_size(config->agents) + 1, sizeof(char *));
        size_t count = 0;
        const char *known;
        json_t *definition;
        json_object_foreach(config->agents, known, definition)
                names[count++] = known;

        const char *suggestion = text_suggest(name, names);
        scoped_free char *hint = suggestion ? xasprintf("Did you mean %s?", suggestion)
                                            : xstrdup("`sbxctl agents` lists them. Put a command after `--`.");
        return error_set(error, ENOENT, hint, "there is no agent '%s'", name);
}

static int own_check(const Config *config, const char *name, const json_t *own, Error *error) {
        if (pin_gateway(config, name))
                return error_set(error, EACCES, "Remove your own definition, or give it another name.",
                                 "the administrator has pinned %s to a gateway, so it cannot be redefined", name);
        if (json_dumpb(own, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) > LIMIT_AGENT_DEFINITION_BYTES)
                return error_set(error, EDQUOT, "Move its long scripts into a set-up script.",
                                 "the definition of %s is over %s", name,
                                 size_format(LIMIT_AGENT_DEFINITION_BYTES).text);

        int r = rpc_decode(agent_definition_fields, own, NULL, error);
        json_auto_t *definition = r < 0 ? NULL : definition_resolve(config, name, own);
        if (r < 0 || content_check(definition, error) < 0)
                return error_prefix(error, "the definition of %s", name);
        return 0;
}

int definition_get(const Config *config, const char *name, const json_t *own, json_t **definition, Error *error) {
        int r = own && !json_is_null(own) ? own_check(config, name, own, error) : 0;
        if (r < 0)
                return r;
        *definition = definition_resolve(config, name, own);
        return *definition ? 0 : refuse_unknown(config, name, error);
}

static void append_once(json_t *list, const json_t *more) {
        for (size_t i = 0; i < json_array_size(more); i++) {
                size_t at = 0;
                while (at < json_array_size(list) && !json_equal(json_array_get(list, at), json_array_get(more, i)))
                        at++;
                if (at == json_array_size(list))
                        json_array_append(list, json_array_get(more, i));
        }
}

static json_t *describe(const Config *config, const char *name, const json_t *definition) {
        json_t *secrets = json_array(), *hosts = json_array(), *tools = json_array(), *own_hosts;
        const char *secret;
        json_object_foreach(json_object_get(definition, "secrets"), secret, own_hosts) {
                json_auto_t *pinned = pin_secret_hosts(config, secret);
                json_array_append_new(secrets, json_string(secret));
                append_once(hosts, pinned ? pinned : own_hosts);
        }
        append_once(hosts, json_object_get(definition, "hosts"));
        append_once(tools, json_object_get(definition, "tools"));

        json_t *issuer = json_object_get(definition, "login");
        return json_pack("{ss ss? so sb sO? so so sb sb ss? sO?}", "name", name, "description",
                         json_get_string(definition, "description"), "secrets", secrets, "login",
                         json_is_object(issuer), "issuer", issuer, "hosts", hosts, "tools", tools, "untested",
                         json_get_bool(definition, "untested"), "pinned", pin_gateway(config, name) != NULL, "gateway",
                         pin_gateway(config, name), "host_config", json_object_get(definition, "host_config"));
}

json_t *definitions_describe(const Config *config) {
        json_t *list = json_array(), *definition;
        const char *name;
        json_object_foreach(config->agents, name, definition)
                json_array_append_new(list, describe(config, name, definition));
        return list;
}
