/* `diff` and `apply` get the same objects in the same way, so what one shows is what the other does. */
#include "client/copy/fetch.h"

#include <stdio.h>
#include <string.h>

#include "client/copy/merge.h"
#include "client/copy/repository.h"
#include "client/print.h"
#include "proto/copy.h"
#include "proto/limits.h"

#define ARGUMENTS_MAX 8

static const char script_text[] =
#include "client/copy/guest.sh.inc"
        ;

DEFINE_SCOPED(struct evbuffer, evbuffer_free);

Copy copy_of(Link *link, const json_t *sandbox, const json_t *record) {
        const char *path = text_of(record, "path");
        return (Copy){
                .link = link,
                .sandbox = text_of(sandbox, "name"),
                .path = path,
                .place = xasprintf(GUEST_COPIES "/%s", text_of(record, "id")),
                .review.hidden = { path, json_object_get(sandbox, "hide"), json_object_get(sandbox, "unhide") },
        };
}

void copy_clear(Copy *copy) {
        changes_clear(&copy->changes);
        returned_free(copy->returned);
        json_decref(copy->review.git_places);
        git_repository_free(copy->repository);
        free(copy->place);
}

int copy_act(const Copy *copy, const char *action, const char *const *more, unsigned seconds, GuestScript **script,
             Error *error) {
        const char *arguments[ARGUMENTS_MAX + 1] = { action, copy->place };
        for (size_t i = 2; more && *more && i < ARGUMENTS_MAX; i++)
                arguments[i] = *more++;
        return guest_script_start(copy->link, copy->sandbox, script_text, arguments, seconds, script, error);
}

static int receive(Copy *copy, FetchPurpose purpose, Error *error) {
        /* A symlink's target is always needed, to judge it. */
        scoped_free char *old_bytes =
                xasprintf("%d", purpose == FETCH_TO_SHOW || purpose == FETCH_TO_APPLY ? LIMIT_COPY_TEXT_BYTES : 0);
        scoped_free char *new_bytes = xasprintf("%d", purpose == FETCH_TO_LIST   ? LIMIT_PATH_BYTES
                                                      : purpose == FETCH_TO_SHOW ? LIMIT_COPY_TEXT_BYTES
                                                                                 : LIMIT_COPY_FILE_BYTES);
        const char *arguments[] = { old_bytes, new_bytes, purpose == FETCH_TO_BRANCH ? "commits" : NULL, NULL };
        scoped(guest_script_free) GuestScript *script = NULL;
        scoped(evbuffer_free) struct evbuffer *untrusted = must(evbuffer_new());
        int r = copy_act(copy, "changes", arguments, 0, &script, error);
        while (r == 0 && (r = guest_script_read(script, untrusted, error)) > 0)
                r = returned_take(copy->returned, untrusted, error);
        return r < 0 ? r : returned_end(copy->returned, untrusted, error);
}

int copy_fetch(Copy *copy, FetchPurpose purpose, Error *error) {
        repository_open(copy->path, &copy->repository, &copy->no_repository);
        Returned *returned = copy->returned = returned_new();
        int r = receive(copy, purpose, error);
        if (r == 0)
                r = compare_trees(returned->objects, &returned->base, &returned->now, &copy->changes, error);
        if (r == 0 && purpose != FETCH_TO_BRANCH)
                r = merge_catch_up(returned, copy->path, &copy->changes, error);
        copy->review.git_places = repository_places(copy->path, &copy->changes);
        return r < 0 ? error_prefix(error, "cannot get the changes to %s", copy->path) : 0;
}

void copy_digest(const Copy *copy, git_oid *digest) {
        for (size_t i = 0; i < copy->changes.count; i++) {
                const Change *change = &copy->changes.at[i];
                scoped_free char *text =
                        xasprintf("%s %o %s %o %s %s//%s", id_text(digest).text, (unsigned)change->before.mode,
                                  id_text(&change->before.id).text, (unsigned)change->after.mode,
                                  id_text(&change->after.id).text, copy->path, change->path);
                git_odb_hash(digest, text, strlen(text), GIT_OBJECT_BLOB);
        }
}
