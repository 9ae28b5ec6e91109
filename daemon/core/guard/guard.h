/* sbxd's side of the guards. Each share of a guarded sandbox, and each share of a single file, has an sbx-guard of its
 * own. A guard handles names that a guest chose, so all that it says is untrusted. */
#pragma once

#include "daemon/core/grant.h"

/* Whether the grant's running share has a guard. */
bool grant_is_guarded(const Grant *grant);
/* Waits. Takes over `params`. Fails with ENOTCONN unless the grant is guarded. The result is untrusted. */
int guard_call(Grant *grant, const char *method, json_t *params, uint64_t timeout_ms, json_t **result, Error *error);
/* Waits. The ledger of this sandbox and granted path, open for reading and writing. Without `create`, -ENOENT if no
 * guard has had it. Two sessions' grants of one path give two guards the same ledger. */
int guard_ledger_open(Sandbox *sandbox, const char *path, bool create, Error *error);
