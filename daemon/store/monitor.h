/* What the monitor has counted in each sandbox, the actions that owners have chosen, and their workspaces' remotes. */
#pragma once

#include "daemon/store/store.h"

/* The two *_get() functions give an empty object if nothing is stored. No function here takes over its JSON. */
int store_monitor_get(Store *store, const char *sandbox, json_t **state, Error *error);
int store_monitor_put(Store *store, const char *sandbox, json_t *state, Error *error);
int store_monitor_actions_get(Store *store, uid_t owner, json_t **actions, Error *error);
int store_monitor_actions_put(Store *store, uid_t owner, json_t *actions, Error *error);

int store_remotes_get(Store *store, uid_t owner, const char *path, json_t **hosts, Error *error); /* NULL if unknown */
int store_remotes_put(Store *store, uid_t owner, const char *path, json_t *hosts, Error *error);
/* Does nothing if the path is known, or the owner has `max` already. */
int store_remotes_add(Store *store, uid_t owner, const char *path, json_t *hosts, unsigned max, Error *error);
