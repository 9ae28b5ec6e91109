/* Rows of the table in proto/limits.h. */
#pragma once

#define CATALOGUE_LIMITS(X)
