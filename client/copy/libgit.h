/* libgit2 in this project's manner. It reads and writes objects, and never runs a hook, a filter or any program. */
#pragma once

#include "client/lazy/libgit2.h"
#include "proto/error.h"

DEFINE_SCOPED(git_repository, git_repository_free);
DEFINE_SCOPED(git_odb, git_odb_free);
DEFINE_SCOPED(git_odb_object, git_odb_object_free);
DEFINE_SCOPED(git_tree, git_tree_free);
DEFINE_SCOPED(git_tree_entry, git_tree_entry_free);
DEFINE_SCOPED(git_blob, git_blob_free);
DEFINE_SCOPED(git_commit, git_commit_free);
DEFINE_SCOPED(git_reference, git_reference_free);
DEFINE_SCOPED(git_config, git_config_free);

static inline const char *libgit_words(void) {
        const git_error *last = git_error_last();
        return last && last->message ? last->message : "libgit2 failed";
}

static inline int error_git(Error *error, const char *what) {
        return error_set(error, EIO, NULL, "%s: %s", what, libgit_words());
}

typedef struct IdText {
        char text[GIT_OID_HEXSZ + 1];
} IdText;

static inline IdText id_text(const git_oid *id) {
        IdText hex;
        git_oid_tostr(hex.text, sizeof(hex.text), id);
        return hex;
}

typedef struct Ids {
        git_oid *at;
        size_t count;
} Ids;

static inline void ids_add(Ids *ids, const git_oid *id) {
        git_oid kept = *id;
        if ((ids->count & (ids->count - 1)) == 0)
                ids->at = xreallocarray(ids->at, MAX(2 * ids->count, 1), sizeof(git_oid));
        ids->at[ids->count++] = kept;
}

static inline void ids_clear(Ids *ids) {
        free(ids->at);
}
#define scoped_ids __attribute__((cleanup(ids_clear))) Ids
