/* Reads the fields back, as the difference from the baseline. */
#include <string.h>

#include "client/catalogue/profile.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "client/ui/form.h"
#include "proto/limits.h"
#include "proto/rule.h"
#include "proto/units.h"

typedef int FieldReader(const Form *form, const Field *field, const char *value, json_t *settings, Error *error);

static int append(json_t *settings, const char *key, json_t *entry) {
        if (!json_object_get(settings, key))
                json_object_set_new(settings, key, json_array());
        return json_array_append_new(json_object_get(settings, key), entry);
}

static int take_away(json_t *settings, const char *key, const char *name) {
        scoped_free char *list = xasprintf("remove_%s", key);
        return texts_contain(json_object_get(settings, list), name) ? 0 : append(settings, list, json_string(name));
}

static const json_t *baseline_entry(const Form *form, const char *key, const char *name) {
        size_t i;
        json_t *entry;
        json_array_foreach(json_object_get(form->baseline, key), i, entry)
                if (profile_same_name(key, profile_entry_name(entry), name))
                        return entry;
        return NULL;
}

static int read_name(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        if (*value && !name_is_valid(value))
                return error_set(error, EINVAL, "Use letters, digits, '.', '_' and '-'.", "'%s' is not a name", value);
        return *value ? json_object_set_new(settings, field->key, json_string(value)) : 0;
}

static int read_label(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        return field->touched ? json_object_set_new(settings, field->key, json_string(value)) : 0;
}

static int read_flag(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        return field->touched ? json_object_set_new(settings, field->key, json_boolean(field->ticked)) : 0;
}

static int read_count(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        unsigned long long count = strtoull(value, NULL, 10);
        if (!*value || !field->touched)
                return 0;
        if (value[strspn(value, "0123456789")] || count < 1 || count > INT32_MAX)
                return error_set(error, EINVAL, NULL, "'%s' is not a whole number above 0", value);
        return json_object_set_new(settings, field->key, json_integer((json_int_t)count));
}

static int read_size(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        uint64_t bytes;
        if (!*value || !field->touched)
                return 0;
        int r = size_parse(value, &bytes, error);
        if (r < 0)
                return r;
        if (bytes < MIB)
                return error_set(error, EINVAL, "Write it like 512M or 4G.", "'%s' is too small", value);
        return json_object_set_new(settings, field->key, json_integer((json_int_t)bytes));
}

static int read_tick(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        const char *before = json_string_value(baseline_entry(form, field->key, field->title));
        bool pinned = field->step == STEP_TOOLS && *value;
        scoped_free char *entry = xasprintf("%s%s%s", field->title, pinned ? "@" : "", pinned ? value : "");
        if (!field->ticked)
                return before ? take_away(settings, field->key, field->title) : 0;
        return streq(before, entry) ? 0 : append(settings, field->key, json_string(entry));
}

static int read_secret(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        bool had = form_sandbox(form) && baseline_entry(form, field->key, field->title);
        if (field->ticked && !*value && !had && !form_stored_secret(form, field->title))
                return error_set(error, EINVAL, "Type or paste one, or untick it with Space.", "it has no value");
        return read_tick(form, field, value, settings, error);
}

static int read_workspace(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        scoped_free char *path = NULL;
        /* The current folder, and whatever is named from it, is on this machine, and reaches a server as a copy. */
        bool copied = remote_host() && (!field->touched || (*value != '/' && *value != '~'));
        if (!field->touched)
                path = xstrdup(json_get_string(form->baseline, "workspace"));
        else if (*value && far_path(copied ? SIDE_CLIENT : SIDE_SERVER, value, &path, error) < 0)
                return -EINVAL;

        if (form_sandbox(form) && streq(path, json_get_string(form->baseline, "workspace")))
                return 0;
        if (path && copied)
                json_object_set_new(settings, "copy", json_true());
        return path ? json_object_set_new(settings, "workspace", json_string(path))
                    : json_object_set_new(settings, "no_workspace", json_true());
}

static int read_mount(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        size_t suffix = ends_with(value, ":ro") || ends_with(value, ":rw") ? strlen(":ro") : 0;
        scoped_free char *typed = must(strndup(value, strlen(value) - suffix)), *path = NULL;
        if (!*value)
                return 0;
        if (far_path(SIDE_SERVER, typed, &path, error) < 0)
                return -EINVAL;
        return append(settings, field->key, json_pack("{ss sb}", "path", path, "writable", ends_with(value, ":rw")));
}

static int read_rule(const Form *form, const Field *field, const char *value, json_t *settings, Error *error) {
        HostPattern pattern;
        int r = *value && *value != '@' ? host_pattern_parse(value, &pattern, error) : 0;
        return r < 0 || !*value ? r : append(settings, field->key, json_pack("{ss}", "rule", value));
}

int form_read_field(const Form *form, const Field *field, json_t *settings, Error *error) {
        static const struct {
                const char *key;
                FieldReader *read;
        } readers[] = {
                { "name", read_name },    { "label", read_label },    { "agents", read_tick },
                { "tools", read_tick },   { "secrets", read_secret }, { "workspace", read_workspace },
                { "mounts", read_mount }, { "allow", read_rule },     { "ask", read_flag },
                { "offline", read_flag }, { "cpus", read_count },     { "memory", read_size },
                { "disk", read_size },
        };
        if (field->overflowed)
                return error_set(error, EMSGSIZE, "Ctrl-U empties it.", "%s: it is longer than %d bytes", field->title,
                                 LIMIT_DASHBOARD_FIELD_BYTES);

        scoped_free char *value = field_value(field);
        for (size_t i = 0; i < N_ELEMENTS(readers); i++)
                if (streq(readers[i].key, field->key) && readers[i].read(form, field, value, settings, error) < 0)
                        return error ? error_prefix(error, "%s", field->title) : -EINVAL;
        return 0;
}

/* Leaves in a list only what is new. An unchanged rule is not sent again, since that would drop its limits. */
static void subtract_baseline(const Form *form, const char *key, json_t *settings) {
        json_t *wanted = json_object_get(settings, key), *entry;
        json_auto_t *names = json_array();
        size_t i;
        json_array_foreach(wanted, i, entry)
                json_array_append_new(names, json_string(profile_entry_name(entry)));
        json_array_foreach(json_object_get(form->baseline, key), i, entry)
                if (!texts_contain(names, profile_entry_name(entry)))
                        take_away(settings, key, profile_entry_name(entry));

        for (i = json_array_size(wanted); i-- > 0;) {
                entry = json_array_get(wanted, i);
                const json_t *before = baseline_entry(form, key, profile_entry_name(entry));
                if (before && json_get_bool(before, "writable") == json_get_bool(entry, "writable"))
                        json_array_remove(wanted, i);
        }
        if (json_array_size(wanted) == 0)
                json_object_del(settings, key);
}

/* The parameters of secret.set. The value goes where the sandbox's present one is. */
static json_t *secret_value(const Form *form, const Field *field, const char *value) {
        const json_t *catalogue = json_object_get(form->offer, "catalogue");
        const json_t *entry = json_object_get(json_object_get(catalogue, "secrets"), field->title);
        return json_pack("{ss ss ss* sO* sO* sO*}", "name", field->title, "value", value, "sandbox",
                         json_get_string(form_stored_secret(form, field->title), "sandbox"), "hosts",
                         json_object_get(entry, "hosts"), "lan", json_object_get(entry, "lan"), "issued_tokens",
                         json_object_get(entry, "issued_tokens"));
}

int form_plan(const Form *form, json_t **plan, Field **culprit, Error *error) {
        json_auto_t *settings = json_object(), *values = json_array();
        for (size_t i = 0; i < form->count; i++) {
                Field *field = form->fields[i];
                if (!form_asks(form, field))
                        continue;
                int r = form_read_field(form, field, settings, error);
                if (r < 0) {
                        *culprit = field;
                        return r;
                }
                scoped_free char *value = field_value(field);
                if (field->step == STEP_SECRETS && field->ticked && *value)
                        json_array_append_new(values, secret_value(form, field, value));
        }
        subtract_baseline(form, "mounts", settings);
        subtract_baseline(form, "allow", settings);

        const Field *profile = form_field(form, "profile", NULL);
        *plan = json_pack("{sO sO sO ss* ss*}", "settings", settings, "values", values, "catalogue",
                          json_object_get(form->offer, "catalogue"), "sandbox",
                          json_get_string(form_sandbox(form), "name"), "profile",
                          profile && *profile->text ? profile->text : NULL);
        return 0;
}
