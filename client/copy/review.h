/* Which of a guest's changes must not land unless the user names them. */
#pragma once

#include "client/copy/compare.h"
#include "client/copy/returned.h"
#include "proto/hidden.h"

typedef struct Review {
        HiddenRules hidden;
        json_t *git_places;    /* paths below the folder from which git takes hooks or settings */
        const json_t *include; /* globs that the user lets through, or NULL */
        bool takes_hidden;
} Review;

/* Why the change is held back, in words that follow "it", or NULL. */
const char *review_objection(const Review *review, const Returned *returned, const Change *change);
/* Its two parts, which take no notice of `include`. The second is for a symlink that does not stray. */
const char *review_name_objection(const Review *review, const char *path, bool is_written);
bool review_links_to_hidden(const Review *review, const char *path, const char *target);
/* With globs as --hide takes them. */
bool review_names(const Review *review, const json_t *globs, const char *path);
/* Whether a symlink at `path` below a folder may lead out of that folder, or into .git. */
bool symlink_strays(const char *path, const char *target);
