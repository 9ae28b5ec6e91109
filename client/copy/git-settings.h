/* The part of a repository's settings that goes with its copy. */
#pragma once

#include <jansson.h>

#include "client/copy/libgit.h"

/* The text of a config file with only the remotes, the branches' upstreams and the user's name. */
char *git_settings_harmless(git_config *local);
/* The URLs of its remotes, without credentials, and no more than sbxd takes. */
json_t *git_settings_remotes(git_config *config);
/* Without its password, its query, and its user unless that is for SSH. NULL for a URL that names a command. */
char *url_without_credentials(const char *url);
