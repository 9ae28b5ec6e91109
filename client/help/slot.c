/* What may stand for an operand or an option's value, going by the word that help has for it. */
#include <string.h>

#include "client/catalogue/catalogue.h"
#include "client/help/help.h"
#include "client/lookup.h"
#include "client/print.h"

typedef struct Source {
        const char *value;
        const char *option; /* of the options with this value only that one, and its --no- form; NULL for any */
        const char *method; /* or NULL */
        bool of_sandbox;
        const char *key, *description;
        const char *catalogue_part; /* or NULL */
} Source;

/* The first row that fits counts. No description is a guest's text. */
static const Source sources[] = {
        { "NAME", "sandbox", "sandbox.list", false, "name", "state" },
        { "NAME", "name", "sandbox.list", false, "name", "state" },
        { "NAME", "tool", "image.toolsets", false, "name", "description" },
        { "NAME", "profile", .catalogue_part = "profiles" },
        { "ID", "session", "session.list", true, "id", "state" },
        { "ID", "request", "request.list", false, "id", "sandbox" },
        { "AGENT", NULL, "agent.list", false, "name", "description", "agents" },
        { "IMAGE", NULL, "image.list", false, "name", "summary" },
        { "RULE", NULL, "preset.list", false, "name", "description" },
        { "SECRET", NULL, "secret.list", false, "name", "description", "secrets" },
        { "SERVER", NULL, "mcp.list", false, "name", "description" },
        { "SESSION", NULL, "session.list", true, "id", "state" },
        { "SNAPSHOT", NULL, "snapshot.list", true, "name", "label" },
};

static bool takes_value(const Command *command, const char *spelling) {
        for (size_t i = 0; i < COMMAND_OPTION_TABLES; i++)
                for (const Option *option = command->options[i]; option && option->name; option++)
                        if (spelling[1] == '-' ? streq(spelling + 2, option->name) : spelling[1] == option->letter)
                                return option->value;
        return false;
}

char *synopsis_operand(const Command *command, size_t index) {
        static const char *const option_groups[] = { "SETTINGS", "OPTIONS", "CHOICE", NULL };
        if (index >= command->operands_max)
                return NULL;

        scoped_free char *synopsis = xstrdup(command->synopsis);
        const char *operand = NULL;
        bool is_value = false;
        char *rest = synopsis, *word;
        while ((word = strsep(&rest, " "))) {
                word += strspn(word, "[(");
                word[strcspn(word, "[]).")] = '\0';
                if (streq(word, "--"))
                        break;
                if (*word == '-') {
                        is_value = takes_value(command, word);
                } else if (is_value) {
                        is_value = false;
                } else if (*word != '|' && !strv_contains(option_groups, word)) {
                        operand = word;
                        if (index-- == 0)
                                break;
                }
        }
        return xstrdup(operand); /* the last one may be repeated */
}

static bool is_called(const Slot *slot, const char *name) {
        size_t size = strcspn(slot->value, "[");
        return size == strlen(name) && starts_with(slot->value, name);
}

SlotPaths slot_paths(const Slot *slot) {
        if (is_called(slot, "DIR"))
                return SLOT_FOLDERS;
        if (is_called(slot, "PATH") || is_called(slot, "FILE") || is_called(slot, "SOURCE") ||
            is_called(slot, "TARGET"))
                return SLOT_FILES;
        return SLOT_NO_PATHS;
}

/* Many things have a NAME or an ID. As operands those are a sandbox's and a request's. */
static const char *slot_owner(const Slot *slot) {
        if (slot->option)
                return slot->option + (starts_with(slot->option, "no-") ? strlen("no-") : 0);
        if (is_called(slot, "ID"))
                return "request";
        return streq(slot->line->command->name, "create") ? NULL : "sandbox";
}

static void add_listed(const Source *source, const Invocation *line, Link *link, json_t *candidates) {
        scoped_free char *sandbox = NULL;
        json_auto_t *list = NULL;
        Error error;
        if (source->of_sandbox &&
            lookup_sandbox_name(link, line->n_operands > 0 ? line->operands[0] : ".", &sandbox, &error) < 0)
                return;
        if (link_call(link, source->method, json_pack("{ss*}", "sandbox", sandbox), &list, &error) < 0)
                return;

        size_t i;
        json_t *entry;
        json_array_foreach(list, i, entry) {
                const json_t *name = json_object_get(entry, source->key);
                scoped_free char *word = json_is_integer(name)
                                                 ? xasprintf("%" JSON_INTEGER_FORMAT, json_integer_value(name))
                                                 : xstrdup(text_of(entry, source->key));
                json_object_set_new(candidates, word, json_string(text_of(entry, source->description)));
        }
}

static void add_catalogued(const char *part, Link *link, json_t *candidates) {
        json_auto_t *catalogue = NULL;
        if (catalogue_load(link, &catalogue, &(Error){ 0 }) < 0)
                return;
        const char *name;
        json_t *entry;
        json_object_foreach(json_object_get(catalogue, part), name, entry)
                if (!json_object_get(candidates, name))
                        json_object_set_new(candidates, name, json_string(text_of(entry, "description")));
}

void slot_add_names(const Slot *slot, Link *link, json_t *candidates) {
        for (const Source *source = sources; source < sources + N_ELEMENTS(sources); source++) {
                if (!is_called(slot, source->value) || (source->option && !streq(source->option, slot_owner(slot))))
                        continue;
                if (source->method)
                        add_listed(source, slot->line, link, candidates);
                if (source->catalogue_part)
                        add_catalogued(source->catalogue_part, link, candidates);
                return;
        }
}
