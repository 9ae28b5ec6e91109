/* What a guest sends back from a copy: a line of five ids, and then git objects as `git cat-file --batch` prints them.
 * Nothing is compressed, so the limits hold before a byte is kept. Each object is hashed here and stays in memory. */
#pragma once

#include <event2/buffer.h>

#include "client/copy/libgit.h"

typedef struct Returned {
        git_repository *objects;
        git_odb *odb;
        git_oid base, saved,
                now;        /* trees: as last applied to the working tree, as last brought back at all, as it is */
        git_oid head, work; /* of the copy's own repository, or zero: a commit, and a tree of all the files */

        bool has_ids;
        git_object_t awaited_type; /* 0 between objects */
        size_t awaited_size, count;
        uint64_t bytes;
} Returned;

Returned *returned_new(void);
void returned_free(Returned *returned);
DEFINE_SCOPED(Returned, returned_free);

/* Takes all that is whole out of `untrusted`. */
int returned_take(Returned *returned, struct evbuffer *untrusted, Error *error);
int returned_end(const Returned *returned, const struct evbuffer *untrusted, Error *error);
/* NULL if it was not sent, as a large one is not. */
git_blob *returned_blob(const Returned *returned, const git_oid *id);
