/* Pausing, quotas, and what a sandbox takes of its host. */
#pragma once

#include "client/command.h"
#include "proto/units.h"

extern const Command power_commands[];

bool is_paused(const json_t *sandbox);
/* "37%" of one processor, and "312 MiB". Each is "-" where sbxd has no figure. */
ShortText use_cpu_text(const json_t *sandbox);
ShortText use_memory_text(const json_t *sandbox);
