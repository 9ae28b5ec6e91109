/* Rows of the table in proto/limits.h. */
#pragma once

#define NOTIFY_LIMITS(X)
