/* Only objects that a checked commit needs reach the host's repository, each after all that it names. So a commit that
 * the host has is whole, and needs no second look. */
#include "client/copy/branch.h"

#include <jansson.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/units.h"

#define PARENTS_MAX LIMIT_COPY_PARENTS
#define OTHER_NAME_HINT "Give --branch another name."

void branch_free(Branch *branch) {
        if (!branch)
                return;
        changes_clear(&branch->changes);
        ids_clear(&branch->commits);
        ids_clear(&branch->parents);
        free(branch->reference);
        free(branch);
}

int branch_check_name(const char *name, Error *error) {
        scoped_free char *reference = xasprintf("refs/heads/%s", name);
        char normal[LIMIT_PATH_BYTES];
        git_libgit2_init();
        if (git_reference_normalize_name(normal, sizeof(normal), reference, GIT_REFERENCE_FORMAT_NORMAL) < 0 ||
            !streq(normal, reference) || name[0] == '-' || streq(name, "HEAD"))
                return error_set(error, EINVAL, NULL, "'%s' is not a valid name for a branch", name);
        return 0;
}

static int commit_load(const Branch *branch, const git_oid *id, git_commit **commit, Error *error) {
        if (git_commit_lookup(commit, branch->returned->objects, id) < 0 ||
            git_commit_parentcount(*commit) > PARENTS_MAX)
                return error_set(error, EBADMSG, NULL, "the commit %s is missing or malformed", id_text(id).text);
        return 0;
}

/* `parent` may be NULL. */
static int compare_with(Branch *branch, const git_oid *parent, const git_oid *tree, Error *error) {
        scoped(git_commit_free) git_commit *before = NULL;
        int r = parent ? commit_load(branch, parent, &before, error) : 0;
        return r < 0 ? r
                     : compare_trees(branch->returned->objects, before ? git_commit_tree_id(before) : NULL, tree,
                                     &branch->changes, error);
}

/* In `seen`, a commit is false while its parents are looked at, and then true. */
static int collect_commits(Branch *branch, git_odb *host, Error *error) {
        json_auto_t *seen = json_object();
        scoped_ids stack = { 0 };
        ids_add(&stack, &branch->returned->head);
        while (stack.count > 0) {
                git_oid id = stack.at[stack.count - 1];
                const json_t *state = json_object_get(seen, id_text(&id).text);
                scoped(git_commit_free) git_commit *commit = NULL;
                int r = commit_load(branch, &id, &commit, error);
                if (r < 0)
                        return r;
                if (json_is_true(state) || git_odb_exists(host, &id)) {
                        stack.count--;
                        continue;
                }

                json_object_set_new(seen, id_text(&id).text, json_boolean(state));
                if (json_object_size(seen) > LIMIT_COPY_COMMITS)
                        return error_set(error, E2BIG, NULL, "there are more than %d new commits", LIMIT_COPY_COMMITS);
                for (unsigned i = 0; !state && i < git_commit_parentcount(commit); i++)
                        ids_add(&stack, git_commit_parent_id(commit, i));
                if (!state)
                        continue;
                if (compare_with(branch, git_commit_parent_id(commit, 0), git_commit_tree_id(commit), error) < 0)
                        return error_prefix(error, "commit %.12s", id_text(&id).text);
                ids_add(&branch->commits, &id);
        }
        return 0;
}

static int check_files_came(const Branch *branch, Error *error) {
        for (size_t i = 0; i < branch->changes.count; i++) {
                const Change *change = &branch->changes.at[i];
                git_object_t type;
                size_t size;
                if (change->after.mode && change->after.mode != GIT_FILEMODE_COMMIT &&
                    (git_odb_read_header(&size, &type, branch->returned->odb, &change->after.id) < 0 ||
                     type != GIT_OBJECT_BLOB))
                        return error_set(error, EFBIG, NULL, "%s is larger than %s, or the guest did not send it",
                                         change->path, size_format(LIMIT_COPY_FILE_BYTES).text);
        }
        return 0;
}

static bool reaches(const Branch *branch, const git_oid *from, const git_oid *to) {
        return !git_oid_is_zero(from) &&
               (git_oid_equal(from, to) || git_graph_descendant_of(branch->returned->objects, from, to) == 1);
}

static bool has_tree(const Branch *branch, const git_oid *id, const git_oid *tree) {
        scoped(git_commit_free) git_commit *commit = NULL;
        return !git_oid_is_zero(id) && git_commit_lookup(&commit, branch->returned->objects, id) == 0 &&
               git_oid_equal(git_commit_tree_id(commit), tree);
}

/* It names the tree, so that it stops holding once the user amends the commit. */
static char *trailer(const Branch *branch, const git_oid *tree) {
        return xasprintf("\nSandbox-Tree: %s %s\n", branch->sandbox, id_text(tree).text);
}

static bool tip_is_ours(const Branch *branch) {
        scoped(git_commit_free) git_commit *tip = NULL;
        if (git_commit_lookup(&tip, branch->host, &branch->old_tip) < 0)
                return false;
        scoped_free char *ending = trailer(branch, git_commit_tree_id(tip));
        return ends_with(git_commit_message(tip), ending);
}

static int find_old_tip(Branch *branch, const char *name, Error *error) {
        scoped(git_reference_free) git_reference *reference = NULL;
        scoped(git_reference_free) git_reference *head = NULL;
        int r = git_reference_lookup(&reference, branch->host, branch->reference);
        if ((r < 0 && r != GIT_ENOTFOUND) || git_reference_lookup(&head, branch->host, "HEAD") < 0)
                return error_git(error, "cannot read the branch");
        if (streq(git_reference_symbolic_target(head), branch->reference) ||
            (reference && (git_branch_is_checked_out(reference) != 0 || !git_reference_target(reference))))
                return error_set(error, EBUSY, "Give --branch another name, or check out another branch first.",
                                 "the branch %s is checked out", name);
        if (reference)
                branch->old_tip = *git_reference_target(reference);
        return 0;
}

static int choose_tip(Branch *branch, const char *name, Error *error) {
        const git_oid *head = &branch->returned->head, *work = &branch->returned->work, *old = &branch->old_tip;
        bool has_head = !git_oid_is_zero(head), clean = has_tree(branch, head, work);
        if (git_oid_is_zero(old) || reaches(branch, head, old)) {
                git_oid current = { 0 };
                git_reference_name_to_id(&current, branch->host, "HEAD");
                branch->adds_commit = !clean;
                branch->moves = !clean || !git_oid_equal(head, git_oid_is_zero(old) ? &current : old);
                if (has_head)
                        ids_add(&branch->parents, head);
                return 0;
        }

        bool has_commits = !has_head || reaches(branch, old, head);
        if (!tip_is_ours(branch))
                return has_commits && clean ? 0
                                            : error_set(error, EEXIST, OTHER_NAME_HINT,
                                                        "the branch %s has commits that the sandbox has not", name);
        /* The guest never had our last commit, so the next one joins the two. */
        branch->adds_commit = branch->moves = !has_commits || !has_tree(branch, old, work);
        ids_add(&branch->parents, old);
        if (!has_commits)
                ids_add(&branch->parents, head);
        return 0;
}

int branch_plan(git_repository *host, const Returned *returned, const char *name, const char *sandbox, Branch **out,
                Error *error) {
        if (git_oid_is_zero(&returned->work))
                return error_set(error, ENOENT, "Apply it without --branch.", "the copy is no longer a repository");

        scoped(branch_free) Branch *branch = xnew(Branch);
        *branch = (Branch){ host, returned, sandbox, xasprintf("refs/heads/%s", name) };
        scoped(git_odb_free) git_odb *odb = NULL;
        scoped_free char *folder = xasprintf("%sobjects", git_repository_commondir(host));
        if (git_repository_odb(&odb, host) < 0 || git_odb_add_disk_alternate(returned->odb, folder) < 0)
                return error_git(error, "cannot read the repository");

        const git_oid *head = git_oid_is_zero(&returned->head) ? NULL : &returned->head;
        int r = find_old_tip(branch, name, error);
        if (r == 0 && head)
                r = collect_commits(branch, odb, error);
        if (r == 0)
                r = compare_with(branch, head, &returned->work, error);
        if (r == 0)
                r = check_files_came(branch, error);
        if (r == 0)
                r = choose_tip(branch, name, error);
        if (r == 0)
                *out = ptr_move(&branch);
        return r;
}

static bool store(const Branch *branch, git_odb *host, const git_oid *id) {
        scoped(git_odb_object_free) git_odb_object *object = NULL;
        git_oid written;
        return git_odb_exists(host, id) ||
               (git_odb_read(&object, branch->returned->odb, id) == 0 &&
                git_odb_write(&written, host, git_odb_object_data(object), git_odb_object_size(object),
                              git_odb_object_type(object)) == 0);
}

static bool store_all(const Branch *branch) {
        scoped(git_odb_free) git_odb *host = NULL;
        bool good = git_repository_odb(&host, branch->host) == 0;
        for (size_t i = 0; good && i < branch->changes.count; i++) {
                const Version *after = &branch->changes.at[i].after;
                good = !after->mode || after->mode == GIT_FILEMODE_COMMIT || store(branch, host, &after->id);
        }
        for (size_t i = 0; good && i < branch->changes.trees.count; i++)
                good = store(branch, host, &branch->changes.trees.at[i]);
        for (size_t i = 0; good && i < branch->commits.count; i++)
                good = store(branch, host, &branch->commits.at[i]);
        return good;
}

DEFINE_SCOPED(git_signature, git_signature_free);

static const git_oid *parent_at(size_t index, void *parents) {
        return index < ((Ids *)parents)->count ? &((Ids *)parents)->at[index] : NULL;
}

static bool add_commit(const Branch *branch, git_oid *id) {
        const git_oid *work = &branch->returned->work;
        scoped(git_signature_free) git_signature *user = NULL;
        scoped_free char *ending = trailer(branch, work);
        scoped_free char *message = xasprintf(
                "%s the sandbox %s\n%s",
                has_tree(branch, &branch->returned->head, work) ? "Catch up with" : "Take the uncommitted work of",
                branch->sandbox, ending);
        Ids parents = branch->parents;
        return (git_signature_default(&user, branch->host) == 0 ||
                git_signature_now(&user, "sbxctl", "sbxctl@localhost") == 0) &&
               git_commit_create_from_callback(id, branch->host, NULL, user, user, NULL, message, work, parent_at,
                                               &parents) == 0;
}

int branch_write(const Branch *branch, Error *error) {
        scoped(git_reference_free) git_reference *reference = NULL;
        git_oid tip = branch->returned->head;
        bool exists = !git_oid_is_zero(&branch->old_tip);
        if (branch->moves && (!store_all(branch) || (branch->adds_commit && !add_commit(branch, &tip)) ||
                              git_reference_create_matching(&reference, branch->host, branch->reference, &tip, exists,
                                                            exists ? &branch->old_tip : NULL, "sbxctl apply") < 0))
                return error_git(error, "cannot write the branch");
        return 0;
}
