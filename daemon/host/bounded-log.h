/* A log that stays small however much a guest makes its source say. */
#pragma once

#include "proto/util.h"

#define BOUNDED_LOG_BYTES (256 * KIB)

/* Appends all of `source` to the file `log`, dropping the older half whenever it is full. Goes on reading when the
 * disk is full, so the source never stalls. */
void bounded_log_copy(int source, int log);
