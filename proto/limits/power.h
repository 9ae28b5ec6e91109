/* Rows of the table in proto/limits.h. */
#pragma once

#define POWER_LIMITS(X)
