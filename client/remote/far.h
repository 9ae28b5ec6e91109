/* Looks at files on either machine. Shared folders and MCP servers' programs are on sbxd's, and the originals of
 * private copies on the client's. Without --host the two are one, and nothing is asked of anybody. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

typedef enum Side {
        SIDE_CLIENT,
        SIDE_SERVER,
} Side;

/* Like lookup_path(). On another machine there is no current folder, so a relative path is refused. */
int far_path(Side side, const char *typed, char **path, Error *error);
/* Through its symlinks, or as it is if that fails. */
char *far_resolve(Side side, const char *path);
/* After sbxd has failed to find a path: says on which machine it looked. */
void far_explain_missing(Error *error);

/* Before a settings file is parsed: has `~` in its mounts stand for the home folder on sbxd's machine. */
int far_prepare_profiles(Error *error);
/* A resolved folder's settings file. If it has none, *text is left alone. */
int far_read_project(Side side, const char *folder, char **text, size_t *size, Error *error);
/* As survey_project(). */
json_t *far_survey(Side side, const char *workspace);
/* As worktree_common_folder(), on sbxd's machine. */
char *far_common_folder(const char *workspace);
/* The absolute path of a program on sbxd's machine. */
int far_find_program(const char *name, char **path, Error *error);
