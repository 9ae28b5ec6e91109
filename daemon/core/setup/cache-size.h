/* Keeps shared caches within `cache_size`. No tool's cache survives losing only some of its files, so one that has
 * grown too large is emptied. Each is measured while a running sandbox has it, and once more afterwards. */
#pragma once

#include "daemon/core/grant.h"

void cache_size_watch(const Grant *grant);
/* After a restart of sbxd. */
void cache_sizes_adopt(Daemon *daemon);
