/* Keeps out of a download what `apply` would hold back. That concerns only the names that a guest chose, so not the
 * source's own. */
#pragma once

#include "client/cp/unpack.h"

/* For a landing in `folder`. Where the copy makes a new folder, a hidden name can harm no file of the user's. */
Review sift_review(const Transfer *transfer, const char *folder, bool makes_folder);
/* Once all has arrived, since a repository on the way to one file can take its hooks from another. */
void sift(const Unpack *unpack);
