/* A sandbox is `partial` from its row's first store_sandbox_put() until all its settings are stored, and again while it
 * is being removed. An sbxd that finds one at its start removes it. */
#pragma once

#include "daemon/store/store.h"

int store_sandbox_set_partial(Store *store, const char *id, bool partial, Error *error);
