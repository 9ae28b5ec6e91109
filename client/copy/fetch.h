/* One copy of a sandbox, and the actions of guest.sh on it. */
#pragma once

#include "client/copy/guest-script.h"
#include "client/copy/review.h"

typedef struct Copy {
        Link *link;
        const char *sandbox, *path;
        char *place; /* in the guest */

        /* After copy_fetch(). */
        git_repository *repository; /* of the original, or NULL */
        Error no_repository;        /* why it is NULL, if the folder has a .git */
        Review review;
        Returned *returned;
        Changes changes; /* since it was last applied to the working tree */
} Copy;

typedef enum FetchPurpose {
        FETCH_TO_LIST,
        FETCH_TO_SHOW,
        FETCH_TO_APPLY,
        FETCH_TO_BRANCH,
} FetchPurpose;

/* `record` is one of the sandbox's "copies". All the arguments must outlive the copy. */
Copy copy_of(Link *link, const json_t *sandbox, const json_t *record);
void copy_clear(Copy *copy);
#define scoped_copy __attribute__((cleanup(copy_clear))) Copy

/* `more` holds the action's arguments, and ends with NULL. For `seconds`, see guest_script_start(). */
int copy_act(const Copy *copy, const char *action, const char *const *more, unsigned seconds, GuestScript **script,
             Error *error);
int copy_fetch(Copy *copy, FetchPurpose purpose, Error *error);
/* Mixes into `digest`, which starts as zeros, all that decides what applying this copy does. */
void copy_digest(const Copy *copy, git_oid *digest);
