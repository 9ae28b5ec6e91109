/* Which files of a working tree the host runs without being asked to, by their names alone: hook folders, editor tasks,
 * agents' settings, .envrc. What git's own folders and settings add to these is the guard's to find out. Case is
 * ignored, since some file systems ignore it. Paths have no "." or "..". */
#pragma once

#include "proto/util.h"

/* If `path` is such a file or folder, or lies in one: where that name starts in `path`. Otherwise NULL. */
const char *protected_name(const char *path);
/* Whether `path` is a folder such as .vscode, which holds such a name, so that it must not become a symlink. */
bool protected_name_follows(const char *path);
