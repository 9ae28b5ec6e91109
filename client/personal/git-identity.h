/* The name and e-mail that git would use on the host, read from the user's own settings without running git. */
#pragma once

#include "client/personal/bundle.h"

/* `workspace` decides on `includeIf "gitdir:..."`, and may be NULL. Its own .git is never read. */
void git_identity_gather(Bundle *bundle, Home *home, const char *workspace);
