/* Rows of the table in proto/limits.h. */
#pragma once

#define JOURNAL_LIMITS(X)
