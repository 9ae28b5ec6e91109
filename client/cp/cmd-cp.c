#include <inttypes.h>
#include <string.h>

#include "client/cp/cp.h"
#include "client/cp/transfer.h"
#include "client/lookup.h"
#include "client/print.h"
#include "proto/guest.h"
#include "proto/hidden.h"
#include "proto/limits.h"
#include "proto/units.h"

#define FORM_HINT "Write a path in a sandbox as NAME:PATH, and one of this machine with a colon as ./a:b."

/* The NAME of NAME:PATH, or NULL for a path of this machine. */
static char *sandbox_of(const char *operand) {
        scoped_free char *name = must(strndup(operand, strcspn(operand, ":")));
        return strchr(operand, ':') && (name_is_valid(name) || streq(name, ".")) ? ptr_move(&name) : NULL;
}

static int check_sides(const Invocation *invocation, char **sandbox, Error *error) {
        scoped_free char *first = sandbox_of(invocation->operands[0]);
        scoped_free char *last = sandbox_of(invocation->operands[invocation->n_operands - 1]);
        if (first && last)
                return error_usage(error, "Copy to this machine first.", "source and target are both in a sandbox");
        if (!first && !last)
                return error_usage(error, FORM_HINT, "neither source nor target is in a sandbox");
        for (size_t i = 0; i < invocation->n_operands; i++) {
                scoped_free char *other = sandbox_of(invocation->operands[i]);
                if (!invocation->operands[i][0])
                        return error_usage(error, NULL, "a path is empty");
                if (i + 1 < invocation->n_operands && !streq(other, first))
                        return error_usage(error, FORM_HINT, "the sources are not all in the same place");
        }
        return lookup_sandbox_name(invocation->link, first ? first : last, sandbox, error);
}

/* Not folded: a last "/" or "." has a meaning, and ".." may follow a symlink. */
static char *make_absolute(const json_t *sandbox, const char *here, const char *operand) {
        scoped_free char *name = sandbox_of(operand);
        const char *path = name ? operand + strlen(name) + 1 : operand;
        const char *workspace = json_get_string(sandbox, "workspace");
        if (name && (streq(path, "~") || starts_with(path, "~/")))
                return xasprintf(GUEST_HOME "%s", path + 1);
        if (path[0] == '/')
                return xstrdup(path);
        return xasprintf("%s/%s", !name ? here : workspace ? workspace : GUEST_HOME, path[0] ? path : ".");
}

static void report(const Transfer *transfer) {
        size_t shown = json_array_size(transfer->left_out);
        for (size_t i = 0; i < shown; i++)
                say("Left out %s", json_string_value(json_array_get(transfer->left_out, i)));
        if (transfer->n_left_out > shown)
                say("Left out %zu more", transfer->n_left_out - shown);
        if (transfer->has_held_back)
                say("To take a protected or hidden file, read it first, and then add --include PATH.");
        say("Copied %" PRIu64 " file%s, %s.", transfer->files, transfer->files == 1 ? "" : "s",
            size_format(transfer->bytes).text);
}

static int copy_one(const Invocation *invocation, Transfer transfer, const char *here, const char *from, Error *error) {
        const char *to = invocation->operands[invocation->n_operands - 1];
        scoped_free char *source = make_absolute(transfer.sandbox, here, from);
        scoped_free char *target = make_absolute(transfer.sandbox, here, to);
        scoped_free char *is_download = sandbox_of(from);
        json_auto_t *left_out = json_array();
        transfer.source = source;
        transfer.target = target;
        transfer.left_out = left_out;

        if ((is_download ? download : upload)(&transfer, error) < 0)
                return error_prefix(error, "cannot copy %s to %s", from, to);
        report(&transfer);
        return 0;
}

static int command_cp(Invocation *invocation, Error *error) {
        json_auto_t *include = option_values(invocation, "include");
        for (size_t i = 0; i < json_array_size(include); i++)
                if (hidden_glob_check(json_string_value(json_array_get(include, i)), error) < 0)
                        return error_usage(error, NULL, "--include: %s", error->message);

        Transfer model = { .link = invocation->link,
                           .include = include,
                           .as_root = option_given(invocation, "root"),
                           .all_links = option_given(invocation, "all-links"),
                           .is_one_of_many = invocation->n_operands > 2,
                           .max_bytes = LIMIT_CP_GIB * GIB };
        const char *max = option_value(invocation, "max-size");
        if (max && size_parse(max, &model.max_bytes, error) < 0)
                return error_usage(error, error->hint, "--max-size: %s", error->message);

        scoped_free char *name = NULL, *here = NULL;
        json_auto_t *sandbox = NULL;
        int r = check_sides(invocation, &name, error);
        if (r == 0)
                r = lookup_path(".", &here, error);
        if (r == 0)
                r = lookup_sandbox(invocation->link, name, &sandbox, error);
        model.sandbox = sandbox;
        for (size_t i = 0; r == 0 && i + 1 < invocation->n_operands; i++)
                r = copy_one(invocation, model, here, invocation->operands[i], error);
        guest_scripts_raise_signal();
        return r;
}

static const Option cp_options[] = {
        { "root", 0, NULL, "Read or write as the guest's root." },
        { "all-links", 0, NULL, "Keep a guest's symlinks even if they may lead out of what is copied." },
        { "include", 0, "GLOB", "Take these hidden or protected files from a guest too. May be repeated." },
        { "max-size", 0, "SIZE", "The most that a guest may send for one source. Default: 64G." },
        { "recursive", 'r', NULL, "Changes nothing: folders are always copied whole." },
        { 0 },
};

/* clang-format off */
const Command cp_commands[] = {
        { "cp", command_cp, "SOURCE... TARGET", 2, LIMIT_CP_SOURCES + 1, 0, { cp_options },
          "Copy files and folders into a sandbox, or out of one.",
          "One side is NAME:PATH, where a relative PATH begins in the workspace and ~ is the guest's home folder.\n"
          "A TARGET that is a folder gets the source under its name; SOURCE/. means the source's content.\n"
          "Files are replaced and folders merged. Nothing that a guest sends can land outside TARGET.\n"
          "Of a guest's folder, .git and what `apply` would hold back are left out and named." },
        { 0 },
};
/* clang-format on */
