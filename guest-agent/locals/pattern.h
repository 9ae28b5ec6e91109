/* The names and globs of local folders. One without a slash matches at any depth. Any other starts at the workspace,
 * and in it "**" stands for any number of folders. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

typedef enum Fit {
        FIT_NONE,
        FIT_BELOW, /* something inside the folder could match */
        FIT_EXACT,
} Fit;

/* `path` is relative to the workspace. */
Fit patterns_fit(const json_t *patterns, const char *path);
/* Whether a folder with this name matches anywhere. */
bool patterns_allow_name(const json_t *patterns, const char *name);
