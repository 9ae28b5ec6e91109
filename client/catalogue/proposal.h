/* What the first `run` in a terminal proposes for a new sandbox. */
#pragma once

#include "client/remote/far.h"

/* Shows what the project seems to need and `chosen` lacks, asks, and gives the settings that the user accepted. */
json_t *proposal_ask(Side side, const char *workspace, const json_t *chosen);
