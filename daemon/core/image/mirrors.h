/* The administrator's `mirrors`, as settings of the tools in a guest. No password of a mirror's URL is among them. */
#pragma once

#include "daemon/core/machine.h"

/* From each path to its text, or to null if that mirror is not set. They are system-wide, so a user's own settings win.
 */
json_t *mirrors_files(const Config *config);
/* For the tools that have no such file. A new object. */
json_t *mirrors_env(const Config *config);
/* Waits. */
int mirrors_tell_guest(Machine *machine, Error *error);
