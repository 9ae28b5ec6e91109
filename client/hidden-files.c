#include "client/hidden-files.h"

#include <string.h>

#include "client/print.h"
#include "proto/path.h"

#define NAMED_MAX 5

/* Counts the granted folders that have a guard, or that have none. */
static size_t count_folders(const json_t *sandbox, bool guarded, bool only_live) {
        size_t i, count = 0;
        json_t *grant;
        json_array_foreach(json_object_get(sandbox, "grants"), i, grant)
                count += !json_get_bool(grant, "file") && json_get_bool(grant, "guarded") == guarded &&
                         (!only_live || json_get_bool(grant, "live"));
        return count;
}

json_t *hidden_files_fetch(Link *link, const json_t *sandbox) {
        json_t *files = NULL;
        Error ignored;
        if (count_folders(sandbox, true, false) > 0)
                link_call(link, "grant.hidden", json_pack("{ss}", "sandbox", text_of(sandbox, "name")), &files,
                          &ignored);
        return files;
}

static char *name_some(const json_t *paths, const char *workspace) {
        json_auto_t *names = json_array();
        for (size_t i = 0; i < MIN(json_array_size(paths), NAMED_MAX); i++) {
                const char *path = json_string_value(json_array_get(paths, i));
                bool inside = workspace && path_within(path, workspace) && !streq(path, workspace);
                json_array_append_new(names, json_string(inside ? path + strlen(workspace) + 1 : path));
        }
        if (json_array_size(paths) > NAMED_MAX)
                json_array_append_new(names, json_string("and more that `sbxctl show` lists"));
        return texts_join(names, ", ");
}

static void mention_pending(const json_t *sandbox) {
        bool wanted = json_get_bool(sandbox, "guard");
        if (count_folders(sandbox, !wanted, true) > 0)
                say("Its folders stay %s until `sbxctl restart %s`.",
                    wanted ? "unguarded, with nothing hidden," : "guarded", text_of(sandbox, "name"));
        else if (!wanted && json_array_size(json_object_get(sandbox, "hide")) > 0 &&
                 count_folders(sandbox, false, false) > 0)
                say("Without the guard, --hide hides nothing in a shared folder.");
}

void hidden_files_mention(Link *link, const json_t *sandbox) {
        mention_pending(sandbox);
        json_auto_t *files = hidden_files_fetch(link, sandbox);
        const char *workspace = json_get_string(sandbox, "workspace");
        scoped_free char *hidden = name_some(json_object_get(files, "hidden"), workspace);
        scoped_free char *tracked = name_some(json_object_get(files, "tracked"), workspace);
        if (*hidden)
                say("Hidden from the sandbox: %s. --unhide shows one.", hidden);
        if (*tracked)
                say("Warning: the sandbox can read %s, since what git tracks cannot be hidden.", tracked);
}

static void add_rows(json_t *table, const json_t *paths, const char *state) {
        for (size_t i = 0; i < json_array_size(paths); i++)
                table_add(table, state, json_string_value(json_array_get(paths, i)), NULL);
}

void hidden_files_print(const json_t *files) {
        if (!files)
                return;
        json_auto_t *table = json_array();
        add_rows(table, json_object_get(files, "tracked"), "readable, as git tracks it");
        add_rows(table, json_object_get(files, "hidden"), "hidden");
        if (json_get_bool(files, "truncated"))
                table_add(table, "(there may be more)", NULL);
        print_line("%s", "");
        print_line("Secret files:%s", json_array_size(table) > 0 ? "" : " none");
        table_print(table, "  ", false);
}
