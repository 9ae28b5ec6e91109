/* Combining profiles, and finding the way back from a combined value to its file. */
#include <string.h>

#include "client/catalogue/profile.h"

#define REMOVAL "remove_"

const char *profile_entry_name(const json_t *entry) {
        const char *rule = json_get_string(entry, "rule"), *path = json_get_string(entry, "path");
        return rule ? rule : path ? path : json_is_string(entry) ? json_string_value(entry) : "";
}

static size_t name_length(const char *key, const char *name) {
        return streq(key, "tools") ? strcspn(name, "@") : strlen(name);
}

bool profile_same_name(const char *key, const char *a, const char *b) {
        return name_length(key, a) == name_length(key, b) && strncmp(a, b, name_length(key, a)) == 0;
}

/* `name` is NULL for a value that is no list. */
static void forget_origin(json_t *settings, const char *key, const char *name) {
        json_t *origins = json_object_get(settings, PROFILE_ORIGINS);
        for (size_t i = json_array_size(origins); i-- > 0;) {
                const json_t *origin = json_array_get(origins, i);
                const char *entry = json_get_string(origin, "entry");
                if (streq(json_get_string(origin, "key"), key) &&
                    (!name || !entry || profile_same_name(key, entry, name)))
                        json_array_remove(origins, i);
        }
}

static void take_out(json_t *settings, const char *key, const char *name) {
        json_t *entries = json_object_get(settings, key);
        json_object_del(entries, name);
        for (size_t i = json_array_size(entries); i-- > 0;)
                if (profile_same_name(key, profile_entry_name(json_array_get(entries, i)), name))
                        json_array_remove(entries, i);
        forget_origin(settings, key, name);
}

static bool list_has(const json_t *list, const json_t *entry) {
        for (size_t i = 0; i < json_array_size(list); i++)
                if (json_equal(json_array_get(list, i), entry))
                        return true;
        return false;
}

static void merge_list(json_t *settings, const char *key, const json_t *list) {
        if (!json_object_get(settings, key))
                json_object_set_new(settings, key, json_array());
        json_t *merged = json_object_get(settings, key);
        for (size_t i = 0; i < json_array_size(list); i++) {
                const json_t *entry = json_array_get(list, i);
                /* Several rules may narrow one host, and sbxd knows how those add up. */
                if (!streq(key, "allow") && !streq(key, PROFILE_ORIGINS))
                        take_out(settings, key, profile_entry_name(entry));
                if (streq(key, "hide") || streq(key, "unhide"))
                        take_out(settings, streq(key, "hide") ? "unhide" : "hide", profile_entry_name(entry));
                json_array_append_new(merged, json_deep_copy(entry));
        }
}

static void merge_value(json_t *settings, const char *key, json_t *value) {
        if (json_is_array(value)) {
                merge_list(settings, key, value);
        } else if (json_is_object(value) && json_object_get(settings, key)) {
                json_object_update(json_object_get(settings, key), value);
        } else {
                forget_origin(settings, key, NULL);
                json_object_set_new(settings, key, json_deep_copy(value));
        }
}

void profile_merge(json_t *settings, const json_t *more) {
        const char *key;
        json_t *value;
        json_object_foreach((json_t *)more, key, value)
                for (size_t i = 0; starts_with(key, REMOVAL) && i < json_array_size(value); i++)
                        take_out(settings, key + strlen(REMOVAL), profile_entry_name(json_array_get(value, i)));

        json_object_foreach((json_t *)more, key, value)
                if (!streq(key, PROFILE_ORIGINS))
                        merge_value(settings, key, value);
        /* Last, since replacing a value forgets where it stood. */
        if (json_object_get(more, PROFILE_ORIGINS))
                merge_list(settings, PROFILE_ORIGINS, json_object_get(more, PROFILE_ORIGINS));
}

static json_t *names_dropped(const json_t *before, const json_t *after) {
        json_t *names = json_array(), *value;
        const char *variable;
        json_object_foreach((json_t *)before, variable, value)
                if (!json_object_get(after, variable))
                        json_array_append_new(names, json_string(variable));
        for (size_t i = 0; i < json_array_size(before); i++)
                if (!list_has(after, json_array_get(before, i)))
                        json_array_append_new(names, json_string(profile_entry_name(json_array_get(before, i))));
        return names;
}

json_t *profile_withdrawal(const json_t *before, const json_t *after) {
        json_t *withdrawal = json_object();
        for (const RpcField *field = profile_fields; field->name; field++) {
                json_auto_t *names =
                        names_dropped(json_object_get(before, field->name), json_object_get(after, field->name));
                scoped_free char *key = xasprintf(REMOVAL "%s", field->name);
                if (json_array_size(names) > 0)
                        json_object_set(withdrawal, key, names);
        }
        if (json_object_get(before, "setup_script") && !json_object_get(after, "setup_script"))
                json_object_set_new(withdrawal, "setup_script", json_string(""));
        return withdrawal;
}

static bool follows(const char *message, const char *words, const char *name) {
        scoped_free char *phrase = xasprintf("%s%s", words, name);
        const char *found = strstr(message, phrase);
        return found && strchr(" :", found[strlen(phrase)]);
}

/* An error of sbxd has no field for the value that it refuses, so this goes by how it words one. */
static bool is_named_in(const char *message, const char *key, const char *entry) {
        static const char *const quotas[] = { "cpus", "memory", "disk", NULL };
        if (!entry)
                return (starts_with(message, key) && strchr(":.", message[strlen(key)])) ||
                       (strv_contains(quotas, key) && !strpbrk(message, "/'") && strcasestr(message, key));
        if (streq(key, "mounts"))
                return follows(message, "", entry);
        if (streq(key, "secrets"))
                return follows(message, "secret ", entry);
        if (streq(key, "agent_definitions"))
                return follows(message, "definition of ", entry) || follows(message, "pinned ", entry);

        scoped_free char *name = must(strndup(entry, name_length(key, entry))), *quoted = xasprintf("'%s'", name);
        return strstr(message, quoted) ||
               (streq(key, "tools") && (follows(message, "toolset ", name) || follows(message, "version of ", name)));
}

bool profile_blame(const json_t *settings, Error *error) {
        const json_t *origins = json_object_get(settings, PROFILE_ORIGINS);
        for (size_t i = json_array_size(origins); i-- > 0;) {
                const json_t *origin = json_array_get(origins, i);
                if (is_named_in(error->message, json_get_string(origin, "key"), json_get_string(origin, "entry"))) {
                        error_prefix(error, "%s", json_get_string(origin, "where"));
                        return true;
                }
        }
        return false;
}
