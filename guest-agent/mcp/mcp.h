/* `sbx-agent mcp`: an MCP server on standard input and output, through which an agent asks the host for more. */
#pragma once

#include <stdint.h>

typedef struct McpOptions {
        int input, output;
        const char *socket;   /* the guest agent's */
        uint64_t progress_ms; /* between two signs of life from a call that waits for the user */
} McpOptions;

/* Each serves until the input ends, and returns the exit status. Nothing is needed from the environment, which agents
 * clear for their servers. */
int mcp_main(void);
int mcp_serve(const McpOptions *options);
