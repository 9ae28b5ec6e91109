/* Rows of the table in proto/limits.h. */
#pragma once

#define GUARDING_LIMITS(X)
