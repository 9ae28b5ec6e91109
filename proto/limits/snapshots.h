/* Rows of the table in proto/limits.h. */
#pragma once

#define SNAPSHOT_LIMITS(X)
