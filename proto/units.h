/* Sizes, durations and times as people write and read them. */
#pragma once

#include "proto/error.h"

/* "4G", "4GiB", "4 gb", "4096m" and "1.5G". Every unit is a power of 1024; a bare number is bytes. */
int size_parse(const char *text, uint64_t *bytes, Error *error);
/* "500ms", "90s", "30m", "1.5h" and "2d". A bare number is seconds. */
int duration_parse(const char *text, uint64_t *ms, Error *error);

/* Returned by value, so that `size_format(n).text` can be an argument. */
typedef struct ShortText {
        char text[32];
} ShortText;

ShortText size_format(uint64_t bytes);       /* "1.5 GiB" */
ShortText duration_format(uint64_t ms);      /* "30m", in the largest unit that fits, rounded down */
ShortText time_format(uint64_t realtime_ms); /* RFC 3339 in UTC, with milliseconds */
