#include "client/ui/review.h"

#include "client/print.h"
#include "proto/schema.h"

#define LEAD_COLS 11

static void add_row(Page *page, const char *heading, Style style, const char *text, const char *if_empty) {
        scoped_free char *lead = xasprintf("%-*s", LEAD_COLS, heading);
        page_add(page, *text ? style : STYLE_FAINT, lead, "%s", *text ? text : if_empty);
}

static void add_key(const Form *form, Page *page, const char *heading, const char *key, const char *if_empty) {
        json_auto_t *entries = json_array();
        for (size_t i = 0; i < form->count; i++) {
                const Field *field = form->fields[i];
                if (!streq(field->key, key) || !form_asks(form, field))
                        continue;
                scoped_free char *value = field->flags & FIELD_HIDDEN ? xstrdup("") : field_value(field);
                if ((field->flags & FIELD_BOX) && field->ticked)
                        json_array_append_new(entries, json_sprintf("%s%s%s", field->title, *value ? "@" : "", value));
                else if (!(field->flags & FIELD_BOX) && *value)
                        json_array_append_new(entries, json_string(value));
        }
        scoped_free char *listed = texts_join(entries, ", ");
        if (form_field(form, key, NULL))
                add_row(page, heading, STYLE_PLAIN, listed, if_empty);
}

static void add_folders(const Form *form, Page *page) {
        json_auto_t *read = json_object();
        for (size_t i = 0; i < form->count; i++)
                if (form->fields[i]->step == STEP_FOLDERS)
                        form_read_field(form, form->fields[i], read, NULL);

        const json_t *source =
                json_object_get(read, "workspace") || json_object_get(read, "no_workspace") ? read : form->baseline;
        add_row(page, json_get_bool(read, "copy") ? "A copy of" : "Workspace", STYLE_WARNING,
                text_of(source, "workspace"), "none");
        size_t i;
        json_t *mount;
        json_array_foreach(json_object_get(read, "mounts"), i, mount) {
                bool writable = json_get_bool(mount, "writable");
                add_row(page, writable ? "Writes" : "Reads", writable ? STYLE_WARNING : STYLE_PLAIN,
                        text_of(mount, "path"), "");
        }
}

static void add_values(const Form *form, Page *page) {
        for (size_t i = 0; i < form->count; i++) {
                const Field *field = form->fields[i];
                if (field->step != STEP_SECRETS || !field->ticked || !*field->text || !form_asks(form, field))
                        continue;
                const json_t *stored = form_stored_secret(form, field->title);
                scoped_free char *users = texts_join(json_object_get(stored, "used_by"), ", ");
                page_add(page, stored ? STYLE_WARNING : STYLE_PLAIN, "", "Saving %s the value of %s%s%s.",
                         stored ? "replaces" : "stores", field->title, *users ? ", which is used by " : "", users);
        }
}

void review_describe(const Form *form, Page *page) {
        add_key(form, page, "Name", "name", "from the workspace");
        add_key(form, page, "Label", "label", "none");
        add_key(form, page, "Profile", "profile", "none");
        add_key(form, page, "Agents", "agents", "none");
        add_key(form, page, "Tools", "tools", "none");
        add_key(form, page, "Secrets", "secrets", "none, but for what an agent brings");
        add_folders(form, page);
        add_key(form, page, "Rules", "allow", "none");
        add_row(page, "Network", STYLE_PLAIN,
                form_field(form, "offline", NULL)->ticked ? "offline"
                : form_field(form, "ask", NULL)->ticked   ? "by its rules; asks about other hosts"
                                                          : "by its rules only",
                "");
        const char *unset = form_sandbox(form) ? "as before" : "the host's default";
        add_key(form, page, "Processors", "cpus", unset);
        add_key(form, page, "Memory", "memory", unset);
        add_key(form, page, "Disk", "disk", unset);
        add_values(form, page);
}
