/* Rows of the table in proto/limits.h. */
#pragma once

#define POWER_LIMITS(X) X(QUOTA_USERS, 2000, "Users with a quota of their own in sbxd.yaml.")
