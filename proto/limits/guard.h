/* Rows of the table in proto/limits.h. */
#pragma once

#define GUARD_LIMITS(X)
