/* Rows of the table in proto/limits.h. */
#pragma once

#define PERSONAL_LIMITS(X)
