/* The `quotas` of sbxd.yaml. */
#pragma once

#include "daemon/core/config.h"
#include "proto/yaml.h"

#define QUOTA_NONE UINT64_MAX

/* Only checks. Config keeps the object, as quotas_resolve() leaves it. */
extern const RpcField quotas_fields[];

/* Blocks. Replaces the names of users with their ids. */
int quotas_resolve(const Settings *settings, Config *config, Error *error);
Quota quota_of(const Config *config, uid_t user);
