/* Rows of the table in proto/limits.h. */
#pragma once

#define COPY_LIMITS(X)
