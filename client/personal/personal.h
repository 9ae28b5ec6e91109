/* The user's own set-up comes along: git's name and e-mail, an agent's `host_config`, the catalogue's dotfiles, and the
 * private registries of ~/.npmrc. */
#pragma once

#include "client/link.h"

/* `sandbox` is what sandbox.get gives, and `agent` may be NULL. Starts the sandbox only if there is something to copy.
 * If its `host_config` is off, takes back what earlier runs gave. */
int personal_prepare(Link *link, const json_t *sandbox, const char *agent, const json_t *catalogue, Error *error);
