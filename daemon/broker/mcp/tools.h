/* Listing and calling a server's tools. What these give is masked, and fits in a message to sbxd. */
#pragma once

#include "daemon/broker/mcp/instance.h"

/* All pages. A tool that no client could use is left out. */
int tools_list(Instance *instance, Caller *caller, json_t **tools, Error *error);
/* The same on this session, which starts nothing. */
int tools_list_on(Instance *instance, Caller *caller, Session *session, json_t **tools, Error *error);
/* `arguments` may be NULL. */
int tools_call(Instance *instance, Caller *caller, const char *name, json_t *arguments, json_t **result, Error *error);
