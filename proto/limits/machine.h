/* Rows of the table in proto/limits.h. */
#pragma once

#define MACHINE_LIMITS(X)
