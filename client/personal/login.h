/* `sbxctl login` and `logout`: an agent's subscription as an OAuth secret. */
#pragma once

#include "client/command.h"

extern const Command login_commands[];
