/* The guest's end of the gateway to the user's MCP servers. It decides nothing: it lists what the host offers, passes
 * calls on, and tells the client when the list changes. */
#pragma once

#include "guest-agent/mcp/uplink.h"
#include "proto/mcp/server.h"

typedef struct Gateway Gateway;

/* Takes over `own_tools`, with which each list begins. */
Gateway *gateway_new(Uplink *uplink, McpServer *server, json_t *own_tools);
/* Its calls must have ended. */
void gateway_free(Gateway *gateway);

void gateway_list(Gateway *gateway, McpCall *call, const char *cursor);
void gateway_call(Gateway *gateway, McpCall *call, const char *name, const json_t *arguments);
