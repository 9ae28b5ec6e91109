/* Which files count as secrets, by their names alone. Nothing here touches a file system. The guard and --copy share
 * it.
 *
 * A glob without a slash matches a name at any depth. One with a slash matches from the top of the folder, and if it
 * starts with one, also from the host's root. `**` stands for any number of folders. A trailing slash matches only
 * folders. What matches a folder matches all that is in it. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

typedef struct HiddenRules {
        const char *folder;   /* the shared folder's absolute path on the host */
        const json_t *hide;   /* an array of globs, or NULL */
        const json_t *unhide; /* the same; it wins over `hide` and the built-in names */
} HiddenRules;

/* `path` is relative to the folder, without "." or "..". A folder is hidden only by `hide`, and not while `unhide`
 * names a path inside it. */
bool hidden_matches(const HiddenRules *rules, const char *path, bool is_folder);

/* Refuses what could never match, or is too long. */
int hidden_glob_check(const char *glob, Error *error);
