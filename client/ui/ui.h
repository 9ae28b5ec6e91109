/* `sbxctl ui`, the dashboard. */
#pragma once

#include "client/command.h"

extern const Command ui_commands[];
