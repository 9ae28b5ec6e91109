/* Rows of the table in proto/limits.h. */
#pragma once

#define IMAGE_LIMITS(X)
