/* `sbxctl mcp`: the user's MCP servers, which sandboxes use through the gateway. */
#pragma once

#include "client/command.h"

extern const Command mcp_commands[];
