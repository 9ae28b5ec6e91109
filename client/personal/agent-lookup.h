/* What the client needs of an agent's definition. */
#pragma once

#include "client/link.h"

/* The agent's entry in agent.list, with `host_config`, `issuer` and `secret_hosts` from the user's own definition where
 * it has them. */
int agent_lookup(Link *link, const json_t *catalogue, const char *name, json_t **agent, Error *error);
