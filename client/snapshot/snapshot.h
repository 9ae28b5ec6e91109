/* Commands about snapshots and clones, and what other commands say about a sandbox's snapshots. */
#pragma once

#include "client/command.h"

extern const Command snapshot_commands[];

/* A section for `show`, if the sandbox has any. */
void snapshots_print(const json_t *snapshots);
