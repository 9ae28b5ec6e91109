/* What a guest sends back from a private copy, and the comparison of its trees. */
#include <assert.h>
#include <string.h>

#include "client/copy/review.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const Returned *returned, const git_oid *before, const git_oid *after) {
        scoped_changes changes = { 0 };
        Review review = { .hidden.folder = "/folder" };
        Error error;
        compare_trees(returned->objects, before, after, &changes, &error);
        for (size_t i = 0; i < changes.count; i++) {
                scoped_free char *path = xasprintf("/%s/", changes.at[i].path);
                assert(!strstr(path, "//") && !strstr(path, "/../") && !strstr(path, "/./") &&
                       !strcasestr(path, "/.git/"));
                review_objection(&review, returned, &changes.at[i]);
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        scoped(returned_free) Returned *returned = returned_new();
        struct evbuffer *input = must(evbuffer_new());
        Error error;
        int r = 0;
        for (size_t done = 0; r == 0 && done < size; done += 61) {
                evbuffer_add(input, data + done, MIN(size - done, 61));
                r = returned_take(returned, input, &error);
        }
        if (r == 0 && returned_end(returned, input, &error) == 0)
                check(returned, &returned->base, &returned->now);
        evbuffer_free(input);

        /* No mutation finds a tree's id, so the input is also taken for a tree. */
        git_oid id;
        if (git_odb_write(&id, returned->odb, size ? (const char *)data : "", size, GIT_OBJECT_TREE) == 0)
                check(returned, NULL, &id);
        return 0;
}
