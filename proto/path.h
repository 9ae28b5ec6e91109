/* Paths as strings. Nothing here touches a file system. */
#pragma once

#include "proto/util.h"

/* Joins `path` to the absolute `base` unless it is absolute, and folds ".", ".." and repeated slashes. */
char *path_absolute(const char *base, const char *path);
/* Whether `path` is `folder` or lies below it. Both must be absolute and folded. */
bool path_within(const char *path, const char *folder);
