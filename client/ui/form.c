/* Makes the fields, and fills them from the baseline. */
#include "client/ui/form.h"

#include <inttypes.h>
#include <string.h>

#include "client/catalogue/profile.h"
#include "client/print.h"
#include "client/remote/remote.h"

#define MOUNT_NOTE "PATH is read-only, and PATH:rw is writable. Empty a line to take its folder away."
#define RULE_NOTE "A host, host:port, *.domain, or a preset such as @npm. Empty a line to take its rule away."

const json_t *form_sandbox(const Form *form) {
        return json_object_get(form->offer, "sandbox");
}

static json_t *catalogue_part(const Form *form, const char *key) {
        return json_object_get(json_object_get(form->offer, "catalogue"), key);
}

Field *form_field(const Form *form, const char *key, const char *title) {
        for (size_t i = 0; i < form->count; i++)
                if (streq(form->fields[i]->key, key) && (!title || streq(form->fields[i]->title, title)))
                        return form->fields[i];
        return NULL;
}

static Field *add(Form *form, Step step, const char *key, FieldFlags flags, const char *title, const char *note) {
        Field *field = xnew(Field);
        *field = (Field){ step, key, flags, xstrdup(title), xstrdup(note), .text = xstrdup("") };
        form->fields = xreallocarray(form->fields, form->count + 1, sizeof(Field *));
        return form->fields[form->count++] = field;
}

static void drop(Form *form, size_t at) {
        field_clear(form->fields[at]);
        free(form->fields[at]);
        memmove(form->fields + at, form->fields + at + 1, (--form->count - at) * sizeof(Field *));
}

static Field *add_entry(Form *form, Step step, const char *key, FieldFlags flags, const char *name, const char *note) {
        Field *known = form_field(form, key, name);
        return known ? known : add(form, step, key, FIELD_BOX | flags, name, note);
}

const json_t *form_stored_secret(const Form *form, const char *name) {
        const json_t *found = NULL;
        size_t i;
        json_t *secret;
        json_array_foreach(json_object_get(form->offer, "secrets"), i, secret) {
                const char *owner = json_get_string(secret, "sandbox");
                if (streq(text_of(secret, "name"), name) &&
                    (owner ? streq(owner, json_get_string(form_sandbox(form), "name")) : !found))
                        found = secret;
        }
        return found;
}

static Field *add_secret(Form *form, const char *name) {
        const json_t *entry = json_object_get(catalogue_part(form, "secrets"), name);
        const json_t *stored = form_stored_secret(form, name);
        scoped_free char *hosts =
                texts_join(json_object_get(json_object_get(entry, "hosts") ? entry : stored, "hosts"), ", ");
        scoped_free char *note =
                xasprintf("%s%s%s%s%s%s", text_of(entry, "description"), *text_of(entry, "description") ? ". " : "",
                          *hosts ? "Sent only to " : "", hosts, *hosts ? ". " : "",
                          stored ? "It has a value; type one to replace it." : "It has no value yet.");
        return add_entry(form, STEP_SECRETS, "secrets", FIELD_TEXT | FIELD_HIDDEN, name, note);
}

static void add_agents(Form *form) {
        size_t i;
        const char *name;
        json_t *agent;
        json_array_foreach(json_object_get(form->offer, "agents"), i, agent)
                add_entry(form, STEP_AGENTS, "agents", 0, text_of(agent, "name"), text_of(agent, "description"));
        json_object_foreach(catalogue_part(form, "agents"), name, agent)
                add_entry(form, STEP_AGENTS, "agents", 0, name, text_of(agent, "description"));
}

static void add_tools(Form *form) {
        size_t i;
        json_t *tool;
        json_array_foreach(json_object_get(form->offer, "tools"), i, tool) {
                bool pinnable = json_get_bool(tool, "pinnable");
                scoped_free char *note =
                        xasprintf("%s%s", text_of(tool, "description"), pinnable ? " (type a version to pin it)" : "");
                add_entry(form, STEP_TOOLS, "tools", pinnable ? FIELD_TEXT : 0, text_of(tool, "name"), note);
        }
}

static void add_secrets(Form *form) {
        size_t i, j;
        const char *name;
        json_t *item, *secret;
        json_object_foreach(catalogue_part(form, "secrets"), name, item)
                add_secret(form, name);
        json_array_foreach(json_object_get(form->offer, "agents"), i, item)
                json_array_foreach(json_object_get(item, "secrets"), j, secret)
                        add_secret(form, json_string_value(secret));
        json_array_foreach(json_object_get(form->offer, "secrets"), i, item)
                add_secret(form, text_of(item, "name"));
}

static void add_profile_choice(Form *form) {
        const char *name;
        json_t *profile;
        Field *field =
                add(form, STEP_NAME, "profile", 0, "Profile", "From your catalogue. It fills in the next steps.");
        field->choices = json_pack("[s]", "");
        json_object_foreach(catalogue_part(form, "profiles"), name, profile)
                json_array_append_new(field->choices, json_string(name));
}

static void add_fields(Form *form) {
        if (!form_sandbox(form))
                add(form, STEP_NAME, "name", FIELD_TEXT, "Name", "If it is empty, the workspace's name is used.");
        add(form, STEP_NAME, "label", FIELD_TEXT, "Label", "A note for listings.");
        if (!form_sandbox(form) && json_object_size(catalogue_part(form, "profiles")) > 0)
                add_profile_choice(form);
        add_agents(form);
        add_tools(form);
        add_secrets(form);
        add(form, STEP_FOLDERS, "workspace", FIELD_TEXT, "Workspace",
            remote_host() ? "As offered, or relative: a folder here, to copy. With / or ~/: one of the server."
                          : "The writable folder where commands start. If it is empty, there is none.");
        add(form, STEP_NETWORK, "ask", FIELD_BOX, "Ask", "Hold a connection that no rule allows, and ask you.");
        add(form, STEP_NETWORK, "offline", FIELD_BOX, "Offline", "No network, whatever its rules and secrets say.");
        add(form, STEP_SIZE, "cpus", FIELD_TEXT, "Processors", "A whole number.");
        add(form, STEP_SIZE, "memory", FIELD_TEXT, "Memory", "Such as 4G.");
        add(form, STEP_SIZE, "disk", FIELD_TEXT, "Disk", "How large each of its two disks may grow, such as 50G.");
        add(form, STEP_REVIEW, "start", FIELD_BOX, "Build and start",
            "An image that is there already is not built again.");
}

static json_t *baseline_of_sandbox(const json_t *sandbox) {
        json_t *baseline = json_pack("{s[] s[] s[]}", "mounts", "allow", "secrets"), *item;
        static const char *const members[][2] = {
                { "label", "label" },     { "agents", "agents" },       { "tools", "tools" },
                { "ask", "ask" },         { "workspace", "workspace" }, { "cpus", "cpus" },
                { "offline", "offline" }, { "memory", "memory_bytes" }, { "disk", "disk_limit_bytes" },
        };
        size_t i;
        for (i = 0; i < N_ELEMENTS(members); i++)
                json_object_set(baseline, members[i][0], json_object_get(sandbox, members[i][1]));
        json_array_foreach(json_object_get(sandbox, "grants"), i, item)
                if (json_get_bool(item, "kept") && !json_get_bool(item, "workspace"))
                        json_array_append(json_object_get(baseline, "mounts"), item);
        json_array_foreach(json_object_get(sandbox, "rules"), i, item)
                if (streq(text_of(item, "scope"), "sandbox") && streq(text_of(item, "decision"), "allow") &&
                    !*text_of(item, "agent"))
                        json_array_append(json_object_get(baseline, "allow"), item);
        json_array_foreach(json_object_get(sandbox, "secrets"), i, item)
                json_array_append(json_object_get(baseline, "secrets"), json_object_get(item, "name"));
        return baseline;
}

static json_t *baseline_of_catalogue(const Form *form) {
        json_t *baseline = json_pack("{sO*}", "workspace", json_object_get(form->offer, "workspace"));
        const Field *profile = form_field(form, "profile", NULL);
        profile_merge(baseline, catalogue_part(form, "defaults"));
        if (profile && *profile->text)
                profile_merge(baseline, json_object_get(catalogue_part(form, "profiles"), profile->text));
        return baseline;
}

/* Exactly, so that a size which is left alone reads back as it was. */
static char *size_text(uint64_t bytes) {
        return bytes % GIB == 0   ? xasprintf("%" PRIu64 "G", bytes / GIB)
               : bytes % MIB == 0 ? xasprintf("%" PRIu64 "M", bytes / MIB)
                                  : xasprintf("%" PRIu64, bytes);
}

static void fill_value(Field *field, const json_t *baseline) {
        uint64_t number = json_get_uint(baseline, field->key);
        scoped_free char *text = number == 0                 ? xstrdup(text_of(baseline, field->key))
                                 : streq(field->key, "cpus") ? xasprintf("%" PRIu64, number)
                                                             : size_text(number);
        field_set_text(field, text);
        field->ticked = json_get_bool(baseline, field->key);
}

/* The baseline may name what sbxd does not list. That gets a field too, so that it can be taken away. */
static void fill_ticks(Form *form, Step step, const char *key) {
        size_t i;
        json_t *entry;
        json_array_foreach(json_object_get(form->baseline, key), i, entry) {
                const char *whole = json_string_value(entry), *version = strchr(whole, '@');
                scoped_free char *name = must(strndup(whole, strcspn(whole, "@")));
                Field *field = step == STEP_SECRETS ? add_secret(form, name)
                                                    : add_entry(form, step, key, version ? FIELD_TEXT : 0, name, "");
                if (field->touched)
                        continue;
                field->ticked = true;
                field_set_text(field, version ? version + 1 : "");
        }
}

static bool is_line(const Field *field) {
        return streq(field->key, "mounts") || streq(field->key, "allow");
}

/* A line of a list with this text, unless there is one. */
static void ensure_line(Form *form, const char *key, const char *text) {
        for (size_t i = 0; i < form->count; i++)
                if (streq(form->fields[i]->key, key) && streq(form->fields[i]->text, text))
                        return;
        field_set_text(streq(key, "mounts") ? add(form, STEP_FOLDERS, key, FIELD_TEXT, "Folder", MOUNT_NOTE)
                                            : add(form, STEP_NETWORK, key, FIELD_TEXT, "Allow", RULE_NOTE),
                       text);
}

static void fill_lines(Form *form, const char *key) {
        size_t i;
        json_t *entry;
        json_array_foreach(json_object_get(form->baseline, key), i, entry) {
                const char *access = streq(key, "allow") ? "" : json_get_bool(entry, "writable") ? ":rw" : ":ro";
                scoped_free char *text = xasprintf("%s%s", profile_entry_name(entry), access);
                ensure_line(form, key, text);
        }
        ensure_line(form, key, "");
}

static void fill(Form *form) {
        json_decref(form->baseline);
        form->baseline = form_sandbox(form) ? baseline_of_sandbox(form_sandbox(form)) : baseline_of_catalogue(form);
        for (size_t i = form->count; i-- > 0;) {
                Field *field = form->fields[i];
                if (!field->touched && is_line(field))
                        drop(form, i);
                else if (!field->touched)
                        fill_value(field, form->baseline);
        }
        fill_ticks(form, STEP_AGENTS, "agents");
        fill_ticks(form, STEP_TOOLS, "tools");
        fill_ticks(form, STEP_SECRETS, "secrets");
        fill_lines(form, "mounts");
        fill_lines(form, "allow");
}

/* A new sandbox needs an image, and so does one with other agents or tools. */
static void suggest_start(Form *form) {
        Field *start = form_field(form, "start", NULL);
        json_auto_t *changes = json_object();
        for (size_t i = 0; i < form->count; i++)
                if (form->fields[i]->step == STEP_AGENTS || form->fields[i]->step == STEP_TOOLS)
                        form_read_field(form, form->fields[i], changes, NULL);
        if (!start->touched)
                start->ticked = !form_sandbox(form) || json_object_size(changes) > 0;
}

Form *form_new(json_t *offer) {
        Form *form = xnew(Form);
        form->offer = json_incref(offer);
        add_fields(form);
        fill(form);
        suggest_start(form);
        return form;
}

void form_free(Form *form) {
        if (!form)
                return;
        while (form->count > 0)
                drop(form, form->count - 1);
        free(form->fields);
        json_decref(form->offer);
        json_decref(form->baseline);
        free(form);
}

bool form_asks(const Form *form, const Field *field) {
        const char *name = field->title;
        if (field->step != STEP_SECRETS || form_stored_secret(form, name) ||
            json_object_get(catalogue_part(form, "secrets"), name) ||
            texts_contain(json_object_get(form->baseline, "secrets"), name))
                return true;

        size_t i;
        json_t *agent;
        json_array_foreach(json_object_get(form->offer, "agents"), i, agent)
                if (texts_contain(json_object_get(agent, "secrets"), name) &&
                    form_field(form, "agents", text_of(agent, "name"))->ticked)
                        return true;
        return false;
}

bool form_press(Form *form, Field *field, Press press) {
        if (!field_press(field, press))
                return false;
        if (field->choices)
                fill(form);
        if (is_line(field))
                ensure_line(form, field->key, "");
        suggest_start(form);
        return true;
}
