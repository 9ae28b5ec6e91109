/* Tells what the host's repositories track.
 *
 * The sandbox can write the index, and the host's git carries its entries over into the next one. So an entry counts
 * only if it was there before the sandbox first wrote the index, or if git would give the file's content away anyhow.
 */
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

#define FACT_INDEX "index"

static git_index *index_get(Repo *repo) {
        struct stat st, *old = &repo->index_status;
        scoped_free char *path = repo_path(repo, "index");
        if (!path_stat(repo->journal, path, &st) || !S_ISREG(st.st_mode) || st.st_size > LIMIT_INDEX_BYTES)
                return NULL;
        if (st.st_ino != old->st_ino || st.st_size != old->st_size || time_ns(st.st_ctim) != time_ns(old->st_ctim)) {
                scoped_free char *full = xasprintf("%s/%s", repo->journal->guard->root_path, path);
                git_index_free(ptr_move(&repo->index));
                if (git_index_open(&repo->index, full) < 0)
                        repo->index = NULL;
                *old = st;
        }
        return repo->index;
}

static bool index_is_hosts(const Repo *repo) {
        scoped_free char *path = repo_path(repo, "index");
        return is_hosts(repo->journal, path, &repo->index_status);
}

/* The start of the name's SHA-1: a large index must fit the ledger. */
static uint64_t name_digest(const char *name) {
        git_oid id;
        uint64_t digest = 0;
        if (git_odb_hash(&id, name, strlen(name), GIT_OBJECT_BLOB) == 0)
                memcpy(&digest, id.id, sizeof digest);
        return digest;
}

static int digest_compare(const void *a, const void *b) {
        return memcmp(a, b, sizeof(uint64_t));
}

void repo_keep_index(Repo *repo) {
        if (fact_get(repo->journal, FACT_INDEX, repo->folder, NULL))
                return;
        git_index *index = index_get(repo);
        size_t count = index && index_is_hosts(repo) ? git_index_entrycount(index) : 0;
        scoped_free uint64_t *digests = xcalloc(count + 1, sizeof *digests);
        for (size_t i = 0; i < count; i++)
                digests[i] = name_digest(git_index_get_byindex(index, i)->path);
        qsort(digests, count, sizeof *digests, digest_compare);
        fact_set(repo->journal, FACT_INDEX, repo->folder, digests, count * sizeof *digests);

        /* It is about to be replaced, and a large one takes megabytes. */
        git_index_free(ptr_move(&repo->index));
        repo->index_status = (struct stat){ 0 };
}

static bool was_tracked(const Repo *repo, const char *name) {
        size_t size;
        const char *digests = fact_get(repo->journal, FACT_INDEX, repo->folder, &size);
        if (!digests)
                return index_is_hosts(repo);
        uint64_t digest = name_digest(name);
        return bsearch(&digest, digests, size / sizeof digest, sizeof digest, digest_compare);
}

static bool holds_tracked(const Repo *repo, git_index *index, const char *name) {
        size_t position;
        const git_index_entry *entry;
        scoped_free char *prefix = xasprintf("%s/", name);
        if (git_index_find_prefix(&position, index, prefix) < 0)
                return false;
        while ((entry = git_index_get_byindex(index, position++)) && starts_with(entry->path, prefix))
                if (was_tracked(repo, entry->path))
                        return true;
        return false;
}

bool journal_tracked(Journal *journal, const char *path, const struct stat *st) {
        scoped_checkout checkout = checkout_above(journal, path);
        git_index *index = checkout.own ? index_get(checkout.own) : NULL;
        if (!index)
                return false;

        size_t position;
        const char *name = path + checkout.top_length;
        scoped_free char *origin = ledger_origin(journal->ledger, path, NULL);
        bool in_place = !origin && !ledger_is_incomplete(journal->ledger); /* it may have missed a rename */
        if (S_ISDIR(st->st_mode))
                return in_place && holds_tracked(checkout.own, index, name);
        if (git_index_find(&position, index, name) < 0)
                return false;
        if (in_place && was_tracked(checkout.own, name))
                return true;

        /* With any blob but the entry's own, the sandbox could test many guesses at a secret in one go. */
        Blobs blobs = blobs_of_file(journal, path, st);
        const git_oid *blob = objects_find(checkout.common, &blobs);
        return blob && git_oid_equal(blob, &git_index_get_byindex(index, position)->id);
}
