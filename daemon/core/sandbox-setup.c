#include "daemon/core/sandbox-setup.h"

#include <string.h>

#include "proto/limits.h"

const char *const setup_distributions[] = { "debian", "ubuntu", NULL };
const char *const setup_inits[] = { "sbx", "systemd", NULL };

typedef struct ListChange {
        const char *key, *noun;
        const json_t *added, *removed;
        size_t limit;
        const char *name_ends; /* entries that are equal up to one of these characters are the same thing */
} ListChange;

json_t *sandbox_setup_complete(const json_t *partial) {
        json_t *setup = must(json_pack("{s[] s{} s[] s[] sn ss ss s[] s[] sb}", "agents", "agent_definitions", "tools",
                                       "packages", "setup_script", "distribution", setup_distributions[0], "init",
                                       setup_inits[0], "caches", "local", "host_config", true));
        json_object_update_new(setup, json_pack("{sb s[] s[]}", "guard", true, "hide", "unhide"));
        json_object_set_new(setup, "copies", json_array());
        json_object_update(setup, (json_t *)partial);
        return setup;
}

static size_t list_find(const json_t *list, const char *text, const char *name_ends) {
        size_t length = strcspn(text, name_ends), i = 0;
        for (; i < json_array_size(list); i++) {
                const char *entry = json_string_value(json_array_get(list, i));
                if (strcspn(entry, name_ends) == length && strncmp(entry, text, length) == 0)
                        break;
        }
        return i;
}

bool setup_has(const json_t *setup, const char *list, const char *entry) {
        const json_t *entries = json_object_get(setup, list);
        return list_find(entries, entry, "") < json_array_size(entries);
}

static int list_merge(json_t *setup, const ListChange *change, Error *error) {
        json_t *list = json_copy(json_object_get(setup, change->key));
        json_object_set_new(setup, change->key, list);
        for (size_t i = 0; i < json_array_size(change->removed); i++) {
                const char *text = json_string_value(json_array_get(change->removed, i));
                if (json_array_remove(list, list_find(list, text, change->name_ends)) < 0)
                        return error_set(error, ENOENT, "`sbxctl show` lists what it has.",
                                         "the sandbox has no %s '%s'", change->noun, text);
        }
        for (size_t i = 0; i < json_array_size(change->added); i++) {
                json_t *entry = json_array_get(change->added, i);
                if (json_array_set(list, list_find(list, json_string_value(entry), change->name_ends), entry) < 0)
                        json_array_append(list, entry);
        }
        if (json_array_size(list) > change->limit)
                return error_set(error, EDQUOT, "Remove some.", "a sandbox can have at most %zu entries in `%s`",
                                 change->limit, change->key);
        return 0;
}

/* The later word holds: hiding a pattern ends its unhiding, and the other way round. The list is a copy by now. */
static void list_drop(json_t *setup, const char *key, const json_t *entries) {
        json_t *list = json_object_get(setup, key);
        for (size_t i = 0; i < json_array_size(entries); i++)
                json_array_remove(list, list_find(list, json_string_value(json_array_get(entries, i)), ""));
}

/* A client may send all the definitions that it knows, so those of other agents are dropped without a word. */
static void definitions_merge(json_t *setup, const json_t *given) {
        const json_t *agents = json_object_get(setup, "agents"), *old = json_object_get(setup, "agent_definitions");
        json_t *kept = json_object();
        for (size_t i = 0; i < json_array_size(agents); i++) {
                const char *name = json_string_value(json_array_get(agents, i));
                json_t *definition = json_object_get(json_object_get(given, name) ? given : old, name);
                if (json_is_object(definition))
                        json_object_set(kept, name, definition);
        }
        json_object_set_new(setup, "agent_definitions", kept);
}

int sandbox_setup_merge(const json_t *old, const SetupChange *change, json_t **merged, Error *error) {
        const ListChange lists[] = {
                { "agents", "agent", change->agents, change->remove_agents, LIMIT_SANDBOX_AGENTS, "" },
                { "tools", "tool", change->tools, change->remove_tools, LIMIT_SETUP_ITEMS, "@" },
                { "packages", "package", change->packages, change->remove_packages, LIMIT_SETUP_ITEMS, "" },
                { "caches", "cache", change->caches, change->remove_caches, LIMIT_SETUP_ITEMS, "" },
                { "local", "local folder", change->local, change->remove_local, LIMIT_SETUP_ITEMS, "" },
                { "hide", "--hide pattern", change->hide, change->remove_hide, LIMIT_SETUP_ITEMS, "" },
                { "unhide", "--unhide pattern", change->unhide, change->remove_unhide, LIMIT_SETUP_ITEMS, "" },
        };
        for (size_t i = 0; i < json_array_size(change->hide); i++) {
                const char *pattern = json_string_value(json_array_get(change->hide, i));
                if (list_find(change->unhide, pattern, "") < json_array_size(change->unhide))
                        return error_set(error, EINVAL, "Leave one out.", "'%s' is both to hide and to unhide",
                                         pattern);
        }

        json_auto_t *setup = sandbox_setup_complete(old);
        for (size_t i = 0; i < N_ELEMENTS(lists); i++) {
                int r = list_merge(setup, &lists[i], error);
                if (r < 0)
                        return r;
        }

        list_drop(setup, "hide", change->unhide);
        list_drop(setup, "unhide", change->hide);
        definitions_merge(setup, change->agent_definitions);
        if (change->setup_script)
                json_object_set_new(setup, "setup_script",
                                    change->setup_script[0] ? json_string(change->setup_script) : json_null());
        if (change->distribution)
                json_object_set_new(setup, "distribution", json_string(change->distribution));
        if (change->init)
                json_object_set_new(setup, "init", json_string(change->init));
        if (change->host_config != RPC_UNSET)
                json_object_set_new(setup, "host_config", json_boolean(change->host_config == RPC_TRUE));
        if (change->guard != RPC_UNSET)
                json_object_set_new(setup, "guard", json_boolean(change->guard == RPC_TRUE));
        *merged = ptr_move(&setup);
        return 0;
}
