/* Prints a guest's change as git would. */
#pragma once

#include "client/copy/compare.h"
#include "client/copy/returned.h"

/* On a terminal, all that could act on it is escaped. Elsewhere lines are exact, for `git apply` or `patch`. */
void patch_print(const Returned *returned, const Change *change);
