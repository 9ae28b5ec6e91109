/* .git is never sent as it is: its stashes, logs and unreachable objects may hold a hidden file, and FETCH_HEAD a URL
 * with a password. The walk is our own, since libgit2's stops at what a shallow or partial clone lacks. */
#include "client/copy/history.h"

#include <string.h>

DEFINE_SCOPED(git_packbuilder, git_packbuilder_free);
DEFINE_SCOPED(git_object, git_object_free);

typedef struct Packing {
        git_packbuilder *builder;
        git_odb *odb;
        Ids unopened;
        bool failed;
} Packing;

static bool travels(const char *name) {
        return starts_with(name, "refs/heads/") || starts_with(name, "refs/remotes/") ||
               starts_with(name, "refs/tags/");
}

static void add(Packing *packing, const git_oid *id, const char *name, bool is_file) {
        size_t before = git_packbuilder_object_count(packing->builder);
        if (git_packbuilder_insert(packing->builder, id, name) < 0)
                packing->failed |= git_odb_exists(packing->odb, id);
        else if (!is_file && git_packbuilder_object_count(packing->builder) > before)
                ids_add(&packing->unopened, id);
}

static void add_named_by(Packing *packing, git_object *object) {
        if (git_object_type(object) == GIT_OBJECT_TAG)
                add(packing, git_tag_target_id((git_tag *)object), NULL, false);
        if (git_object_type(object) == GIT_OBJECT_COMMIT) {
                for (unsigned i = 0; i < git_commit_parentcount((git_commit *)object); i++)
                        add(packing, git_commit_parent_id((git_commit *)object, i), NULL, false);
                add(packing, git_commit_tree_id((git_commit *)object), NULL, false);
        }
        if (git_object_type(object) != GIT_OBJECT_TREE)
                return;
        for (size_t i = 0; i < git_tree_entrycount((git_tree *)object); i++) {
                const git_tree_entry *entry = git_tree_entry_byindex((git_tree *)object, i);
                if (git_tree_entry_type(entry) != GIT_OBJECT_COMMIT)
                        add(packing, git_tree_entry_id(entry), git_tree_entry_name(entry),
                            git_tree_entry_type(entry) == GIT_OBJECT_BLOB);
        }
}

static int add_reference(git_reference *taken, void *packing) {
        scoped(git_reference_free) git_reference *reference = taken;
        if (travels(git_reference_name(reference)) && git_reference_target(reference))
                add(packing, git_reference_target(reference), NULL, false);
        return 0;
}

static int write_out(void *data, size_t size, void *pack) {
        return fwrite(data, 1, size, pack) == size ? 0 : -1;
}

int history_pack(git_repository *repository, FILE *pack, Error *error) {
        scoped(git_packbuilder_free) git_packbuilder *builder = NULL;
        scoped(git_odb_free) git_odb *odb = NULL;
        if (git_packbuilder_new(&builder, repository) < 0 || git_repository_odb(&odb, repository) < 0)
                return error_git(error, "cannot read its history");
        git_packbuilder_set_threads(builder, 0);

        Packing packing = { builder, odb };
        git_oid head;
        if (git_reference_name_to_id(&head, repository, "HEAD") == 0)
                add(&packing, &head, NULL, false);
        packing.failed |= git_reference_foreach(repository, add_reference, &packing) < 0;
        while (!packing.failed && packing.unopened.count > 0) {
                scoped(git_object_free) git_object *object = NULL;
                const git_oid *id = &packing.unopened.at[--packing.unopened.count];
                packing.failed = git_object_lookup(&object, repository, id, GIT_OBJECT_ANY) < 0;
                if (object)
                        add_named_by(&packing, object);
        }
        ids_clear(&packing.unopened);

        if (packing.failed || (git_packbuilder_foreach(builder, write_out, pack) < 0 && !ferror(pack)))
                return error_git(error, "cannot read its history");
        return ferror(pack) || fflush(pack) != 0 ? error_system(error, errno, "cannot write a temporary file") : 0;
}

static int list_reference(git_reference *taken, void *stream) {
        scoped(git_reference_free) git_reference *reference = taken;
        scoped(git_reference_free) git_reference *direct = NULL;
        if (travels(git_reference_name(reference)) && git_reference_resolve(&direct, reference) == 0 &&
            travels(git_reference_name(direct)))
                fprintf(stream, "%s %s\n", id_text(git_reference_target(direct)).text, git_reference_name(reference));
        return 0;
}

int history_references(git_repository *repository, char **head, char **others, Error *error) {
        scoped(git_reference_free) git_reference *reference = NULL;
        size_t size;
        FILE *stream = must(open_memstream(others, &size));
        int r = git_reference_foreach(repository, list_reference, stream);
        fclose(stream);
        if (r < 0 || git_reference_lookup(&reference, repository, "HEAD") < 0)
                return error_git(error, "cannot read its branches");
        *head = git_reference_target(reference) ? xasprintf("%s\n", id_text(git_reference_target(reference)).text)
                                                : xasprintf("ref: %s\n", git_reference_symbolic_target(reference));
        return 0;
}
