/* Commands that show what a sandbox has changed, and bring it back from its private copies. */
#include <string.h>

#include "client/changes.h"
#include "client/copy/apply.h"
#include "client/copy/branch.h"
#include "client/copy/copy.h"
#include "client/copy/fetch.h"
#include "client/copy/patch.h"
#include "client/lookup.h"
#include "client/print.h"

/* The copies that have arrived, or with --only that one. */
static int choose_copies(const Invocation *invocation, const json_t *sandbox, json_t *chosen, Error *error) {
        scoped_free char *only = NULL;
        int r = option_given(invocation, "only") ? lookup_path(option_value(invocation, "only"), &only, error) : 0;
        scoped_free char *resolved = only ? realpath(only, NULL) : NULL;
        size_t i;
        json_t *record;
        json_array_foreach(json_object_get(sandbox, "copies"), i, record)
                if (json_get_bool(record, "sent") &&
                    (!only || streq(text_of(record, "path"), resolved ? resolved : only)))
                        json_array_append(chosen, record);
        if (only && json_array_size(chosen) == 0)
                return error_set(error, ENOENT, "`sbxctl show` lists its copies.", "%s has no copy of %s",
                                 invocation->sandbox, only);
        return r;
}

static void show_copy(const Invocation *invocation, const Copy *copy, bool is_alone, json_t *rows) {
        bool as_json = option_given(invocation, "json"), as_list = option_given(invocation, "list");
        if (!as_json && !as_list && !is_alone && copy->changes.count > 0)
                print_line("# %s", copy->path);
        for (size_t i = 0; i < copy->changes.count; i++) {
                const Change *change = &copy->changes.at[i];
                const char *objection = review_objection(&copy->review, copy->returned, change);
                scoped_free char *path = xasprintf("%s/%s", copy->path, change->path);
                if (as_json) {
                        text_make_utf8(path);
                        json_array_append_new(rows,
                                              json_pack("{ss ss ss ss?}", "path", path, "change", change_word(change),
                                                        "copy", copy->path, "held_back", objection));
                } else if (as_list) {
                        print_line("%-8s  %s%s", change_word(change), path, objection ? "  (held back)" : "");
                } else {
                        if (objection)
                                say("`apply` holds back %s: it %s.", path, objection);
                        patch_print(copy->returned, change);
                }
        }
}

static void say_how_to_apply(const Invocation *invocation, const git_oid *digest) {
        scoped_free char *only =
                option_given(invocation, "only") ? shell_quote(option_value(invocation, "only")) : NULL;
        say("To apply exactly this: sbxctl apply %s%s%s --expect %s", invocation->sandbox, only ? " --only " : "",
            only ? only : "", id_text(digest).text);
}

static int command_diff(Invocation *invocation, Error *error) {
        json_auto_t *sandbox = NULL, *copies = json_array(), *rows = NULL;
        bool as_json = option_given(invocation, "json"), briefly = as_json || option_given(invocation, "list");
        int r = lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, error);
        if (r == 0)
                r = choose_copies(invocation, sandbox, copies, error);
        if (r == 0 && !option_given(invocation, "only"))
                r = changes_live(invocation->link, invocation->sandbox, &rows, error);
        if (r < 0)
                return r;

        rows = rows ? rows : json_array();
        size_t n_live = json_array_size(rows), n_copied = 0;
        if (!as_json && n_live > 0)
                changes_print(rows);
        git_oid digest = { 0 };
        for (size_t i = 0; i < json_array_size(copies); i++) {
                scoped_copy copy = copy_of(invocation->link, sandbox, json_array_get(copies, i));
                if ((r = copy_fetch(&copy, briefly ? FETCH_TO_LIST : FETCH_TO_SHOW, error)) < 0)
                        return r;
                show_copy(invocation, &copy, json_array_size(copies) == 1 && n_live == 0, rows);
                copy_digest(&copy, &digest);
                n_copied += copy.changes.count;
        }

        if (as_json)
                print_json(rows, false);
        else if (n_copied > 0)
                say_how_to_apply(invocation, &digest);
        else if (n_live == 0)
                say("No changes.");
        return 0;
}

static int check_globs(const json_t *globs, Error *error) {
        for (size_t i = 0; i < json_array_size(globs); i++)
                if (hidden_glob_check(json_string_value(json_array_get(globs, i)), error) < 0)
                        return error_usage(error, error->hint, "%s", error->message);
        return 0;
}

static int command_apply(Invocation *invocation, Error *error) {
        json_auto_t *sandbox = NULL, *copies = json_array();
        json_auto_t *include = option_values(invocation, "include"), *exclude = option_values(invocation, "exclude");
        Application wanted = { copies, option_value(invocation, "branch"), option_value(invocation, "expect"), include,
                               exclude };
        if (wanted.branch && (wanted.expected || json_array_size(exclude) > 0))
                return error_usage(error, "Review and change the branch with git.",
                                   "--branch takes commits whole, so it does not go with --%s",
                                   wanted.expected ? "expect" : "exclude");
        if (wanted.branch && branch_check_name(wanted.branch, error) < 0)
                return error_usage(error, NULL, "--branch: %s", error->message);

        int r = check_globs(include, error);
        if (r == 0)
                r = check_globs(exclude, error);
        if (r == 0)
                r = lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, error);
        if (r == 0)
                r = choose_copies(invocation, sandbox, copies, error);
        if (r == 0 && json_array_size(copies) == 0)
                return error_set(error, ENOENT, "Changes to a shared folder are there already. --copy makes a copy.",
                                 "%s has no private copy", invocation->sandbox);
        return r < 0 ? r : copies_apply(invocation->link, sandbox, &wanted, error);
}

static const Option choice_options[] = {
        { "only", 0, "DIR", "Only the copy of this folder." },
        { 0 },
};

static const Option diff_options[] = {
        { "list", 'l', NULL, "Only name the files of a copy." },
        { 0 },
};

static const Option apply_options[] = {
        { "branch", 'b', "BRANCH", "Put the commits on this branch, and leave the working tree alone." },
        { "include", 0, "GLOB", "Let hidden or protected files through. May be repeated." },
        { "exclude", 0, "GLOB", "Leave these files unapplied. May be repeated." },
        { "expect", 0, "ID", "Apply nothing unless the changes are those for which `diff` gave this id." },
        { 0 },
};

/* clang-format off */
const Command copy_commands[] = {
        { "diff", command_diff, "NAME [--list] [--json]", 1, 1, COMMAND_NAMES_SANDBOX,
          { diff_options, choice_options, json_options },
          "Show what a sandbox has changed.",
          "For shared folders, a list of files. For a private copy, a patch of what is not yet applied to the working\n"
          "tree; that starts a stopped sandbox." },
        { "apply", command_apply, "NAME [--branch BRANCH]", 1, 1, COMMAND_NAMES_SANDBOX,
          { apply_options, choice_options },
          "Bring the changes in a sandbox's private copies back.",
          "Merges them with your own. After a conflict, nothing has changed. Hidden files, files that this host would\n"
          "run, and symlinks that lead out are held back until --include names them." },
        { 0 },
};
/* clang-format on */
