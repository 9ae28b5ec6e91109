/* A file is hidden if its name is a secret's, unless the user has revealed it, the sandbox made it, or git tracks it.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#include "daemon/guard/journal/journal.h"
#include "daemon/guard/link/link.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"

/* The grant of this file, or of one in this folder. */
static const json_t *revelation(const Policy *policy, const char *path) {
        for (size_t i = 0; i < json_array_size(policy->revealed); i++) {
                const json_t *row = json_array_get(policy->revealed, i);
                const char *revealed = json_get_string(row, "path");
                if (starts_with(revealed, path) && tree_below(revealed, path))
                        return row;
        }
        return NULL;
}

/* The user who grants a single file has named it. */
static bool has_secret_name(const Policy *policy, const char *path, const struct stat *status) {
        return !policy->guard->only && hidden_matches(&policy->rules, path, S_ISDIR(status->st_mode));
}

static bool is_secret(Policy *policy, const char *path, const struct stat *status) {
        Journal *journal = policy->guard->journal;
        return has_secret_name(policy, path, status) && !journal_made(journal, path, status) &&
               !journal_tracked(journal, path, status);
}

bool secret_is_hidden(Policy *policy, const char *path, const struct stat *status) {
        return is_secret(policy, path, status) && !revelation(policy, path);
}

bool secret_is_read_only(Policy *policy, const char *path, const struct stat *status) {
        const json_t *row = revelation(policy, path);
        return row && !json_get_bool(row, "writable") && is_secret(policy, path, status);
}

/* What the user types into a secret's name must not land under a visible one. */
bool secret_symlink_is_safe(const Policy *policy, const char *path, const char *text) {
        if (!hidden_matches(&policy->rules, path, false))
                return true;
        const char *name = text;
        while (starts_with(name, "../"))
                name += 3;
        scoped_free char *folder = tree_parent(path);
        scoped_free char *above = xasprintf("%.*s.", (int)(name - text), text);
        scoped_free char *reached = strchr(name, '/') ? NULL : resolve_plainly(policy->guard, folder, above);
        scoped_free char *target = reached ? tree_join(reached, name) : NULL;
        return target && hidden_matches(&policy->rules, target, false);
}

bool secret_may_move(Policy *policy, const char *from, const char *to, const struct stat *status) {
        if (is_secret(policy, from, status)) {
                const json_t *row = revelation(policy, from);
                return (row && json_get_bool(row, "writable")) ||
                       (has_secret_name(policy, to, status) && !revelation(policy, to) &&
                        !journal_tracked(policy->guard->journal, to, status));
        }
        if (S_ISDIR(status->st_mode) || !has_secret_name(policy, to, status))
                return true;
        open_files_mark(policy, status);
        scoped_content link = { 0 };
        if (S_ISLNK(status->st_mode))
                return content_read(policy->guard, from, &link) == 0 && link.data &&
                       secret_symlink_is_safe(policy, to, link.data);
        return status->st_nlink == 1 || has_secret_name(policy, from, status);
}

typedef struct Search {
        Policy *policy;
        json_t *hidden, *tracked;
        bool truncated;
} Search;

static void list_add(Search *search, json_t *list, const char *path) {
        if (json_array_size(list) < LIMIT_HIDDEN_LISTED)
                json_array_append_new(list, link_text(path, LIMIT_HIDE_GLOB_BYTES));
        else
                search->truncated = true;
}

static int visit(void *userdata, int parent, const char *path, unsigned char type) {
        Search *search = userdata;
        Policy *policy = search->policy;
        struct stat status;
        if (hidden_matches(&policy->rules, path, type == DT_DIR) &&
            fstatat(parent, tree_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0) {
                if (secret_is_hidden(policy, path, &status)) {
                        list_add(search, search->hidden, path);
                        return TREE_SKIP;
                }
                if (type != DT_DIR && journal_tracked(policy->guard->journal, path, &status))
                        list_add(search, search->tracked, path);
        }
        bool packages = streq(tree_name(path), "node_modules") && json_array_size(policy->rules.hide) == 0;
        return packages || ends_with(path, ".git/objects") ? TREE_SKIP : 0;
}

json_t *secrets_list(Policy *policy) {
        Search search = { .policy = policy, .hidden = json_array(), .tracked = json_array() };
        if (!policy->guard->only && tree_walk(policy->guard, "", LIMIT_HIDDEN_SEARCH_ENTRIES, visit, &search) == -E2BIG)
                search.truncated = true;
        return json_pack("{so so sb}", "hidden", search.hidden, "tracked", search.tracked, "truncated",
                         search.truncated);
}
