/* The ways into a sandbox for other programs: ports, and SSH. */
#pragma once

#include "client/command.h"

extern const Command port_commands[];

/* Adds a row for each port. */
void ports_tabulate(const json_t *ports, json_t *table);
