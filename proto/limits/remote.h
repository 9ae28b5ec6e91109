/* Rows of the table in proto/limits.h. */
#pragma once

#define REMOTE_LIMITS(X)
