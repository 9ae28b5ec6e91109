/* Presets: named lists of the hosts that one registry or forge needs, such as @npm. */
#pragma once

#include "daemon/core/config.h"

/* Appends a {"host", "port", "lan"} for each host of the preset, or fails if there is no such preset. Where the
 * administrator has set a mirror for it, that is among them. `hosts` may be NULL. */
int preset_expand(const Config *config, const char *name, json_t *hosts, Error *error);
/* An array of {"name", "hosts"}. */
json_t *preset_list(const Config *config);
