/* The images as one user sees them: the shared ones, and their own. All of these wait. */
#pragma once

#include "daemon/core/daemon.h"

json_t *image_describe(Daemon *daemon, uid_t viewer, const Image *image);
int images_list(Daemon *daemon, uid_t viewer, json_t **list, Error *error);
int images_remove(Daemon *daemon, uid_t caller, const char *name, Error *error);
/* Builds anew the image of each started sandbox of the caller's, or of `only`, and gives those that are now behind:
 * [{"sandbox", "image"}], or with "problem" in place of "image". */
int images_update(Daemon *daemon, const Caller *caller, Sandbox *only, json_t **behind, Error *error);
