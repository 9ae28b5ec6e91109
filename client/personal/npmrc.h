/* The private registries of ~/.npmrc. The guest's file names them, with a secret's variable for each token. */
#pragma once

#include "client/personal/bundle.h"

/* Returns what the sandbox needs in order to reach them: {NAME: {"host", "value"}} for a secret, and {HOST: {"host"}}
 * for a registry without a token. A file that a sandbox could have written gives nothing. */
json_t *npmrc_gather(Bundle *bundle, Home *home);
