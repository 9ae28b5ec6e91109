/* `sbxctl cp`. Files travel as a tar archive through an ordinary session, so sbxd neither sees nor opens any. */
#pragma once

#include "client/command.h"

extern const Command cp_commands[];
