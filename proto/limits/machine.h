/* Rows of the table in proto/limits.h. */
#pragma once

#define MACHINE_LIMITS(X)                                                                          \
        X(LOCAL_PATTERNS, 32, "Names and globs of one sandbox's local folders.")                   \
        X(LOCAL_PATTERN_BYTES, 255, "One such name or glob.")                                      \
        X(LOCAL_FOLDERS, 1000, "Local folders on one sandbox's disk. Making a further one fails.") \
        X(LOCAL_SEARCH_SECONDS, 20, "One search for the host's folders that `local` names. The deepest are left out.")
