#include "client/catalogue/catalogue-file.h"

#include <string.h>

#include "client/catalogue/profile.h"
#include "proto/agent-definition.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/rule.h"

static const RpcField word = { .type = RPC_STRING, .min = 1, .max = LIMIT_PATH_BYTES };

static const RpcField secret_fields[] = {
        { "hosts", RPC_LIST, .max = LIMIT_SECRET_HOSTS, .item = &word },
        { "lan", RPC_BOOL },
        { "issued_tokens", RPC_BOOL },
        { "description", RPC_STRING, .max = LIMIT_LABEL_BYTES },
        { 0 },
};

static const RpcField secret = { .type = RPC_OBJECT, .fields = secret_fields };
static const RpcField profile = { .type = RPC_OBJECT, .fields = profile_fields };
static const RpcField agent = { .type = RPC_OBJECT, .fields = agent_definition_fields };

static const RpcField catalogue_fields[] = {
        { "defaults", RPC_OBJECT, .fields = profile_fields },
        { "secrets", RPC_MAP, .max = LIMIT_SECRETS, .item = &secret },
        { "profiles", RPC_MAP, .max = LIMIT_PROFILES, .item = &profile },
        { "agents", RPC_MAP, .max = LIMIT_PROFILES, .item = &agent },
        { "dotfiles", RPC_LIST, .max = LIMIT_PROFILE_ENTRIES, .item = &word },
        { 0 },
};

char *catalogue_path(void) {
        const char *settings = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
        if (settings && settings[0] == '/')
                return path_absolute(settings, "sbx/config.yaml");
        return home && home[0] == '/' ? path_absolute(home, ".config/sbx/config.yaml") : NULL;
}

static int refuse_at(const Settings *file, const char *place, const char *hint, const char *problem, Error *error) {
        error_format(error, EINVAL, hint, "%s", problem);
        return settings_blame(file, place, error);
}

static int check_rules(const Settings *file, const char *place, const json_t *parent, const char *key, bool presets,
                       Error *error) {
        const json_t *rules = json_object_get(parent, key);
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const char *text = json_string_value(json_array_get(rules, i));
                scoped_free char *here = xasprintf("%s.%s[%zu]", place, key, i);
                HostPattern pattern;
                if (!(presets && text[0] == '@') && host_pattern_parse(text, &pattern, error) < 0)
                        return settings_blame(file, here, error);
        }
        return 0;
}

static int check_secret(const Settings *file, const char *name, const json_t *definition, Error *error) {
        scoped_free char *place = xasprintf("secrets.%s", name);
        if (!env_name_is_valid(name))
                return refuse_at(file, place, "It is the variable that holds its placeholder, such as GH_TOKEN.",
                                 "this is not the name of a secret", error);
        return check_rules(file, place, definition, "hosts", false, error);
}

static int check_name(const Settings *file, const char *place, const char *name, Error *error) {
        return name_is_valid(name) ? 0
                                   : refuse_at(file, place, "Use letters, digits, '.', '_' and '-'.",
                                               "this is not a valid name", error);
}

static int read_profiles(const Settings *file, json_t *profiles, Error *error) {
        const char *name;
        json_t *written;
        json_object_foreach(json_object_get(file->document, "profiles"), name, written) {
                scoped_free char *place = xasprintf("profiles.%s", name);
                json_t *read = NULL;
                int r = check_name(file, place, name, error);
                if (r < 0 || (r = profile_read(file, place, written, NULL, &read, error)) < 0)
                        return r;
                json_object_set_new(profiles, name, read);
        }
        return 0;
}

static int read_dotfiles(const Settings *file, json_t *dotfiles, Error *error) {
        size_t i;
        json_t *written;
        json_array_foreach(json_object_get(file->document, "dotfiles"), i, written) {
                const char *typed = json_string_value(written);
                scoped_free char *place = xasprintf("dotfiles[%zu]", i);
                scoped_free char *path = path_absolute("/~", typed + (starts_with(typed, "~/") ? 2 : 0));
                if (!starts_with(path, "/~/"))
                        return refuse_at(file, place, "Write it like .vimrc or ~/.config/nvim.",
                                         "this is not a path below the home folder", error);
                json_array_append_new(dotfiles, json_string(path + strlen("/~/")));
        }
        return 0;
}

static int read_definitions(const Settings *file, json_t *secrets, json_t *agents, json_t *origins, Error *error) {
        const char *name;
        json_t *definition;
        json_object_foreach(json_object_get(file->document, "secrets"), name, definition) {
                if (check_secret(file, name, definition, error) < 0)
                        return -EINVAL;
                json_object_set(secrets, name, definition);
        }
        json_object_foreach(json_object_get(file->document, "agents"), name, definition) {
                scoped_free char *place = xasprintf("agents.%s", name);
                if (check_name(file, place, name, error) < 0 ||
                    check_rules(file, place, definition, "hosts", true, error) < 0 ||
                    check_rules(file, place, definition, "install_hosts", true, error) < 0)
                        return -EINVAL;
                profile_add_origin(origins, file, place, "agent_definitions", name);
                json_object_set(agents, name, definition);
        }
        return 0;
}

int catalogue_parse(const char *path, const char *text, size_t size, json_t **catalogue, Error *error) {
        scoped(settings_free) Settings *file = NULL;
        json_auto_t *defaults = NULL, *profiles = json_object(), *secrets = json_object(), *agents = json_object();
        json_auto_t *dotfiles = json_array(), *origins = json_array();
        int r = settings_parse(path, text, size, catalogue_fields, NULL, &file, error);
        if (r == 0)
                r = profile_read(file, "defaults", json_object_get(file->document, "defaults"), NULL, &defaults, error);
        if (r == 0)
                r = read_profiles(file, profiles, error);
        if (r == 0)
                r = read_definitions(file, secrets, agents, origins, error);
        if (r == 0)
                r = read_dotfiles(file, dotfiles, error);
        if (r == 0)
                *catalogue = json_pack("{sO sO sO sO sO sO}", PROFILE_ORIGINS, origins, "agents", agents, "profiles",
                                       profiles, "dotfiles", dotfiles, "secrets", secrets, "defaults", defaults);
        return r;
}

int catalogue_add_profile(const json_t *catalogue, const char *name, json_t *settings, Error *error) {
        json_t *profiles = json_object_get(catalogue, "profiles"), *found = json_object_get(profiles, name);
        if (found) {
                profile_merge(settings, found);
                return 0;
        }

        const char *names[LIMIT_PROFILES + 1] = { 0 }, **next = names, *key;
        json_object_foreach(profiles, key, found)
                *next++ = key;
        const char *near = text_suggest(name, names);
        scoped_free char *path = catalogue_path();
        scoped_free char *hint = near ? xasprintf("Did you mean %s?", near)
                                      : xasprintf("Define it under `profiles` in %s.", path ? path : "config.yaml");
        return error_set(error, ENOENT, hint, "there is no profile '%s'", name);
}
