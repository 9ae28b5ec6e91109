/* The administrator's quotas. What a user has is counted afresh from the sandboxes and their files, so no tally can
 * drift. What is on its way is held, so that two calls cannot both take the last of it. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct QuotaHold QuotaHold;

/* The one check. Waits. Fails with EDQUOT unless all of it fits. Release the hold
 * as soon as the thing counts by itself: a listed sandbox, a machine, or a file anywhere below STATE/disks/ID.
 * `hold` may be NULL. */
int quota_reserve(Daemon *daemon, uid_t user, Quota wanted, QuotaHold **hold, Error *error);
void quota_release(QuotaHold *hold);
DEFINE_SCOPED(QuotaHold, quota_release);

/* Waits. Whether the sandbox's processors and memory fit beside those that run. */
int quota_reserve_start(const Sandbox *sandbox, QuotaHold **hold, Error *error);
/* Waits. For one more sandbox of these sizes, which must be able to run at least alone. */
int quota_reserve_sandbox(Daemon *daemon, uid_t user, const Resources *sizes, QuotaHold **hold, Error *error);
/* Waits. Whether the sandbox may have these sizes. Holds what its disks grow by. */
int quota_reserve_change(const Sandbox *sandbox, const Resources *wanted, QuotaHold **hold, Error *error);
/* Waits. For a new root disk over this image. */
int quota_reserve_root(Sandbox *sandbox, const Image *image, bool keeps_old, QuotaHold **hold, Error *error);
/* Waits. The administrator's defaults, lowered to the user's quota. For a builder, lowered to what is left of it. */
Resources quota_defaults(Daemon *daemon, uid_t user, bool builder);
/* Waits. For each of the four, `used` and `limit`. */
json_t *quota_describe(Daemon *daemon, uid_t user);
