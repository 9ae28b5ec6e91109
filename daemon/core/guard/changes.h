/* What a sandbox has changed in the folders that it had, from the ledgers that their guards keep. */
#pragma once

#include "daemon/core/sandbox.h"

/* Waits. One answer of sandbox.changes, without its first `skip` changes. The sandbox need not run. */
int changes_list(Sandbox *sandbox, uint64_t skip, json_t **result, Error *error);
