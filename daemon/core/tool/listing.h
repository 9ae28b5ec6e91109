/* Lists of tools. A sandbox's is {"tools", "unavailable", "version"}: what it may call or ask for, a sentence on each
 * server that gave no list, and a hash of both. All of these wait. */
#pragma once

#include "daemon/core/machine.h"

/* Delivers the list through a job. */
int tool_listing_send(Machine *machine, const char *id, Error *error);
/* Gives {"version"} once that is another than `version`, which may be NULL. */
int tool_listing_watch(Machine *machine, const char *version, json_t **result, Error *error);
/* For the user: the server's own entries, each with the `decision` of the server's policy, and whether it is `offered`.
 * The server is started for this alone. */
int tool_listing_of_server(Daemon *daemon, const Owner *owner, const char *name, json_t **tools, Error *error);
