/* Definitions of agents: the installed ones, and a user's own. See proto/agent-definition.h for their keys. */
#pragma once

#include "daemon/core/config.h"

/* Blocks. Reads every NAME.yaml of a folder, and gives {NAME: definition}. */
int definitions_load(const char *folder, json_t **definitions, Error *error);

/* The installed definition with the keys of `own`, which may be NULL, laid over it. NULL if there is neither. `own` has
 * no effect on an agent that is pinned. */
json_t *definition_resolve(const Config *config, const char *name, const json_t *own);
/* The same after every check, with an error for a name that is unknown and for `own` of a pinned agent. */
int definition_get(const Config *config, const char *name, const json_t *own, json_t **definition, Error *error);

/* What agent.list shows. */
json_t *definitions_describe(const Config *config);
