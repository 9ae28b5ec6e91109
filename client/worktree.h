/* A linked git worktree keeps its history in another folder. This finds that folder without running git. */
#pragma once

#include "client/link.h"

/* The repository's common folder, resolved, or NULL unless `workspace` is a worktree that the repository confirms. */
char *worktree_common_folder(const char *workspace);
/* Offers that folder to a sandbox that lacks it. Only the user's yes grants it; without `may_ask` it says how. */
int worktree_offer(Link *link, const json_t *sandbox, bool may_ask, Error *error);
