/* The `quotas` of sbxd.yaml. */
#pragma once

#include "daemon/core/daemon.h"
#include "proto/yaml.h"

#define QUOTA_NONE UINT64_MAX

/* Only checks. Config keeps the object, as quotas_resolve() leaves it. */
extern const RpcField quotas_fields[];

/* Blocks. Finds the ids of the users that are named. A name without an account is no error, since removing an account
 * must not keep sbxd from starting. */
int quotas_resolve(const Settings *settings, Config *config, Error *error);
/* An object whose keys are those names, or NULL. */
json_t *quotas_unknown(const Config *config);
/* Refuses such a name if it is new, as it is then most likely mistyped. */
int quotas_check_reload(const Config *old, const Config *new, Error *error);
/* May wait. */
Quota quota_of(const Daemon *daemon, uid_t user);
