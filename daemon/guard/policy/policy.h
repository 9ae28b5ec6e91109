/* What the rest of the guard may ask of the policy, besides the hooks of guard.h. */
#pragma once

#include "daemon/guard/guard.h"

/* Whether sbxd wants to hear of the first read in this folder. */
bool policy_is_private(const Policy *policy);
