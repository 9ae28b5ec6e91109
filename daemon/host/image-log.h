/* Turns the thousands of lines that a build prints into a few of progress, and finds the cause of a failure. Any user
 * may see both, so neither holds a password. */
#pragma once

#include "proto/error.h"

#define BUILD_LINE_SIZE 700

typedef struct BuildLog {
        unsigned packages; /* in the present round of apt */
        unsigned fetched, unpacked, configured;
        char cause[BUILD_LINE_SIZE]; /* the first error */
        char last[BUILD_LINE_SIZE];
} BuildLog;

/* Returns a line to show, or NULL. */
char *build_log_feed(BuildLog *log, const char *line);
int build_log_failure(const BuildLog *log, Error *error);

/* A copy in which no URL has its "user:password@". */
char *text_without_logins(const char *text);
