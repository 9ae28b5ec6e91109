/* The sandbox's own tools: request_folder, request_network and sandbox_status. */
#pragma once

#include "guest-agent/mcp/uplink.h"
#include "proto/mcp/server.h"

typedef struct Tools Tools;

extern const char tools_instructions[];

Tools *tools_new(Uplink *uplink, uint64_t progress_ms);
/* Their calls must have ended. */
void tools_free(Tools *tools);

/* An array, as tools/list has it. */
json_t *tools_describe(void);
/* Returns false, and leaves the call open, if no tool has this name. */
bool tools_call(Tools *tools, McpCall *call, const char *name, const json_t *arguments);
