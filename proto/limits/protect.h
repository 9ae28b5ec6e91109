/* Rows of the table in proto/limits.h. */
#pragma once

#define PROTECT_LIMITS(X)
