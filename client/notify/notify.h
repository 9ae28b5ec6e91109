/* `sbxctl notify`, which puts requests on the desktop. */
#pragma once

#include "client/command.h"

extern const Command notify_commands[];

/* Shows a test prompt, and gives what it found as a list of `doctor`'s checks. */
json_t *notify_check(const char *socket);
