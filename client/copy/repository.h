/* The repository of a folder on this machine, which a sandbox that once shared the folder may have written. */
#pragma once

#include <jansson.h>

#include "client/copy/libgit.h"

/* Leaves *repository alone if the folder has no .git. Fails if that leads to a repository that is not the folder's. */
int repository_open(const char *folder, git_repository **repository, Error *error);
/* Paths below the folder from which git takes hooks or settings, or sbxctl its catalogue. "" stands for the files at
 * its top. `repository` may be NULL. */
json_t *repository_places(git_repository *repository, const char *folder);
