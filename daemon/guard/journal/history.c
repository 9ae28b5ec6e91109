/* Tells the objects that make up a repository's history from the garbage that `git gc` may drop. The walk is costly,
 * and is made only when an object's last copy is about to go. */
#include <search.h>
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

#define HEX_DIGITS (2 * GIT_OID_RAWSZ)
#define REFS_FRESH_MS 1000

typedef struct Ids {
        git_oid *ids;
        size_t count;
} Ids;

static int id_compare(const void *a, const void *b) {
        return git_oid_cmp(a, b);
}

static void ids_add(Ids *list, const git_oid *id) {
        if (list->count % 256 == 0)
                list->ids = xreallocarray(list->ids, list->count + 256, sizeof *id);
        list->ids[list->count++] = *id;
}

/* A ref's file, or packed-refs: an id at the start of each line. */
static void tips_read(const Repo *repo, const char *inside, bool remotes, Ids *tips) {
        git_oid id;
        scoped_free char *path = repo_path(repo, inside);
        scoped_free char *text = path_read(repo->journal, path, LIMIT_INDEX_BYTES, NULL, NULL);
        for (char *rest = text, *line; tips->count <= LIMIT_HISTORY_OBJECTS && (line = strsep(&rest, "\n"));)
                if (strlen(line) >= HEX_DIGITS && git_oid_fromstrn(&id, line, HEX_DIGITS) == 0 &&
                    (remotes || !strstr(line, " refs/remotes/")))
                        ids_add(tips, &id);
}

static Ids tips_find(const Repo *repo, bool remotes) {
        Ids tips = { 0 };
        json_auto_t *places = json_pack("[sss]", "HEAD", "packed-refs", "refs");
        for (size_t i = 0; i < json_array_size(places) && json_array_size(places) < LIMIT_HISTORY_OBJECTS; i++) {
                const char *inside = json_string_value(json_array_get(places, i)), *name;
                if (!remotes && streq(inside, "refs/remotes"))
                        continue;
                json_t *unused;
                scoped_free char *path = repo_path(repo, inside);
                json_auto_t *names = path_list(repo->journal, path);
                json_object_foreach(names, name, unused) {
                        scoped_free char *child = xasprintf("%s/%s", inside, name);
                        json_array_append_new(places, json_string_nocheck(child));
                }
                tips_read(repo, inside, remotes, &tips);
        }
        return tips;
}

/* Without the remotes' branches, which come and go with each fetch. */
void history_keep_tips(Repo *repo) {
        if (repo->tips_kept)
                return;
        Ids tips = tips_find(repo, false);
        repo->tips = tips.ids;
        repo->n_tips = tips.count;
        repo->tips_kept = true;
}

/* `waiting` is NULL for an object that leads nowhere. */
static void history_add(Repo *repo, const git_oid *id, Ids *waiting) {
        if (repo->n_history >= LIMIT_HISTORY_OBJECTS || tfind(id, &repo->history, id_compare))
                return;
        git_oid *copy = xnew(git_oid);
        *copy = *id;
        must(tsearch(copy, &repo->history, id_compare));
        repo->n_history++;
        if (waiting)
                ids_add(waiting, id);
}

static void history_follow(Repo *repo, const git_object *object, Ids *waiting) {
        const git_commit *commit = (const git_commit *)object;
        const git_tree *tree = (const git_tree *)object;
        switch (git_object_type(object)) {
        case GIT_OBJECT_COMMIT:
                history_add(repo, git_commit_tree_id(commit), waiting);
                for (unsigned i = 0; i < git_commit_parentcount(commit); i++)
                        history_add(repo, git_commit_parent_id(commit, i), waiting);
                break;
        case GIT_OBJECT_TREE:
                for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
                        const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
                        history_add(repo, git_tree_entry_id(entry),
                                    git_tree_entry_type(entry) == GIT_OBJECT_TREE ? waiting : NULL);
                }
                break;
        case GIT_OBJECT_TAG:
                history_add(repo, git_tag_target_id((const git_tag *)object), waiting);
                break;
        default:
                break;
        }
}

static void history_walk(Repo *repo) {
        struct stat st;
        git_repository *repository;
        /* Refs in that format cannot be read here, so every object counts. */
        scoped_free char *reftable = repo_path(repo, "reftable");
        if (path_stat(repo->journal, reftable, &st) || git_repository_wrap_odb(&repository, objects_get(repo)) < 0) {
                repo->n_history = LIMIT_HISTORY_OBJECTS;
                return;
        }

        Ids tips = tips_find(repo, true), waiting = { 0 };
        for (size_t i = 0; i < repo->n_tips; i++)
                history_add(repo, &repo->tips[i], &waiting);
        for (size_t i = 0; i < tips.count; i++)
                history_add(repo, &tips.ids[i], &waiting);
        for (size_t i = 0; i < waiting.count && repo->n_history < LIMIT_HISTORY_OBJECTS; i++) {
                git_object *object;
                /* A shallow clone lacks some. */
                if (git_object_lookup(&object, repository, &waiting.ids[i], GIT_OBJECT_ANY) < 0)
                        continue;
                history_follow(repo, object, &waiting);
                git_object_free(object);
        }
        free(tips.ids);
        free(waiting.ids);
        git_repository_free(repository);
}

bool history_needs(Repo *repo, const git_oid *id) {
        if (repo->walked_ms == 0 || now_monotonic_ms() > repo->walked_ms + REFS_FRESH_MS) {
                history_walk(repo);
                repo->walked_ms = now_monotonic_ms();
        }
        return repo->n_history >= LIMIT_HISTORY_OBJECTS || tfind(id, &repo->history, id_compare);
}

void history_free(Repo *repo) {
        free(repo->tips);
        tdestroy(repo->history, free);
}
