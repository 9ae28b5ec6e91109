/* Rows of the table in proto/limits.h. */
#pragma once

#define MONITOR_LIMITS(X)
