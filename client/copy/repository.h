/* The repository of a folder on this machine, which a sandbox that once shared the folder may have written. */
#pragma once

#include <jansson.h>

#include "client/copy/compare.h"

/* Leaves *repository alone if the folder has no .git. Fails if that leads to a repository that is not the folder's. */
int repository_open(const char *folder, git_repository **repository, Error *error);
/* Without the user's and the system's. NULL if they cannot be read. */
git_config *repository_own_settings(git_repository *repository);
/* Paths below the folder from which git takes hooks or settings, or sbxctl its catalogue. That covers the repository
 * that holds the folder, and those on the way to a changed file. "" stands for the files at its top, and "." for all.
 */
json_t *repository_places(const char *folder, const Changes *changes);
