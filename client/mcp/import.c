/* `sbxctl mcp import`. An entry names a program to run on the host, and variables to send to a URL. So a file that a
 * sandbox may have written is read once, and shown as it is written, before any of it counts. */
#include <string.h>

#include "client/mcp/commands.h"
#include "client/mcp/sources.h"
#include "client/personal/strip.h"
#include "client/print.h"

#define TOKEN_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.=+"

typedef struct Import {
        Invocation *invocation;
        json_t *only;   /* the names of --only */
        json_t *stored; /* the servers that were there before */
        json_t *seen;   /* the names that were found, each true once it is added */
        size_t added, failed;
} Import;

static void import_clear(Import *import) {
        json_decref(import->only);
        json_decref(import->stored);
        json_decref(import->seen);
}

static const char *why_left_out(const Import *import, const char *name, const json_t *entry) {
        if (json_get_bool(import->seen, name))
                return "an earlier file has one of that name";
        for (size_t i = 0; i < json_array_size(import->stored); i++)
                if (streq(text_of(json_array_get(import->stored, i), "name"), name) &&
                    !option_given(import->invocation, "replace"))
                        return "you have one of that name already, which --replace would replace";
        return entry_why_left_out(entry);
}

static json_t *entries_choose(Import *import, json_t *entries) {
        json_t *chosen = json_object(), *entry;
        const char *name;
        json_object_foreach(entries, name, entry) {
                if (json_array_size(import->only) > 0 && !texts_contain(import->only, name))
                        continue;
                const char *why = why_left_out(import, name, entry);
                if (why)
                        say("Left out %s: %s.", name, why);
                else
                        json_object_set(chosen, name, entry);
                if (!json_object_get(import->seen, name))
                        json_object_set_new(import->seen, name, json_false());
        }
        return chosen;
}

/* Only a plain word under a secret's name is hidden, which can be neither a path nor a reference to a variable. */
static void tokens_hide(json_t *values) {
        const char *name;
        json_t *value;
        json_object_foreach(values, name, value) {
                const char *text = json_string_value(value);
                text = text && starts_with(text, "Bearer ") ? text + strlen("Bearer ") : text;
                if (text && name_is_secret(name, strlen(name)) && !text[strspn(text, TOKEN_CHARACTERS)])
                        json_string_set(value, "(a token)");
        }
}

static void entry_show(const char *name, const json_t *entry) {
        json_auto_t *copy = json_deep_copy(entry);
        const char *key;
        json_t *value;
        say("  %s", name);
        json_object_foreach(copy, key, value) {
                if (strv_contains((const char *[]){ "env", "environment", "headers", "http_headers", NULL }, key))
                        tokens_hide(value);
                scoped_free char *text = must(json_dumps(value, JSON_ENCODE_ANY));
                say("    %s: %s", key, text);
        }
}

static int consent_obtain(const Import *import, const Settings *settings, json_t *entries, Error *error) {
        const char *name;
        json_t *entry;
        say("A sandbox may have written %s. It has:", settings->path);
        json_object_foreach(entries, name, entry)
                entry_show(name, entry);
        say("Commands will run on this host as you, and the variables that are named get your values.");
        if (option_given(import->invocation, "dry-run") || ask(false, "Add these servers?"))
                return 0;
        return error_set(error, ECANCELED, NULL, "nothing was taken from %s", settings->path);
}

static int entry_add(Import *import, const char *name, const json_t *entry, Dialect dialect, Error *error) {
        json_auto_t *params = NULL;
        bool pretend = option_given(import->invocation, "dry-run");
        int r = entry_convert(entry, dialect, &params, error);
        if (r == 0 && json_object_get(params, "command"))
                r = program_resolve(json_object_get(params, "command"), error);
        json_object_set_new(params, "name", json_string(name));
        if (r == 0 && !pretend)
                r = link_call(import->invocation->link, "mcp.add", json_incref(params), NULL, error);
        if (r < 0)
                return error_prefix(error, "cannot import %s", name);

        scoped_free char *what = server_text(params);
        say("%s %s: %s", pretend ? "Would add" : "Added", name, what);
        if (entry_picks_tools(entry))
                say("The agent is shown only some of its tools. A sandbox is shown the others too, and must ask.");
        json_object_set_new(import->seen, name, json_true());
        import->added += !pretend;
        return 0;
}

/* One bad file or entry keeps no other out. */
static void failure_report(Import *import, const Error *error) {
        say_error(error);
        import->failed++;
}

static void settings_import(Import *import, const Settings *settings) {
        if (json_object_size(settings->entries) > 0)
                say("From %s:", settings->path);
        json_auto_t *entries = entries_choose(import, settings->entries);
        Error error;
        if (json_object_size(entries) > 0 && !settings->vouched &&
            consent_obtain(import, settings, entries, &error) < 0) {
                failure_report(import, &error);
                return;
        }

        const char *name;
        json_t *entry;
        json_object_foreach(entries, name, entry)
                if (entry_add(import, name, entry, settings->dialect, &error) < 0)
                        failure_report(import, &error);
}

/* `agent` may be NULL for all. */
static void agents_import(Import *import, const char *agent) {
        for (const Source *source = sources; source->agent; source++) {
                scoped_settings settings = { 0 };
                Error error;
                int r = !agent || streq(agent, source->agent)
                                ? source_read(import->invocation->link, source, &settings, &error)
                                : -ENOENT;
                if (r == 0)
                        settings_import(import, &settings);
                else if (r != -ENOENT)
                        failure_report(import, &error);
        }
}

static int file_import(Import *import, const char *path, const Source *source, Error *error) {
        scoped_settings settings = { 0 };
        int r = source_read_file(path, source, &settings, error);
        if (r == 0)
                settings_import(import, &settings);
        return r;
}

static int conclude(Import *import, Error *error) {
        if (import->added > 0) {
                say("Give one to a sandbox with `sbxctl mcp enable NAME SERVER`. A sign-in does not carry over: use "
                    "`sbxctl mcp login SERVER`.");
                say("The agents' own settings were not changed, and still hold their tokens.");
        }
        for (size_t i = 0; i < json_array_size(import->only); i++) {
                const char *name = json_string_value(json_array_get(import->only, i));
                if (!json_object_get(import->seen, name))
                        return error_set(error, ENOENT, NULL, "found no MCP server %s", name);
        }
        if (json_object_size(import->seen) == 0 && import->failed == 0)
                say("Found no MCP servers. For those of a project, name its file with --file.");
        return import->failed > 0 ? EXIT_FAILURE : 0;
}

int command_mcp_import(Invocation *invocation, Error *error) {
        const char *agent = invocation->operands[0], *path = option_value(invocation, "file");
        const Source *source = sources;
        while (agent && source->agent && !streq(source->agent, agent))
                source++;
        if (!source->agent)
                return error_usage(error, "It is claude, codex, gemini or opencode. For any other, use --file.",
                                   "the settings of '%s' are not known", agent);

        __attribute__((cleanup(import_clear)))
        Import import = { invocation, option_values(invocation, "only"), .seen = json_object() };
        int r = link_call(invocation->link, "mcp.list", NULL, &import.stored, error);
        if (r == 0 && path)
                r = file_import(&import, path, agent ? source : NULL, error);
        else if (r == 0)
                agents_import(&import, agent);
        return r < 0 ? r : conclude(&import, error);
}
