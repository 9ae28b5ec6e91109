/* Runs one step of a build as a session in its builder, and passes its output on, line by line and within bounds. */
#pragma once

#include "daemon/core/image/build.h"

/* Waits. `action` is one of toolsets/build-step's, and `step` is NULL for those that take no argument. */
int step_run(ImageBuild *build, const Caller *caller, const char *action, const json_t *step, Error *error);
