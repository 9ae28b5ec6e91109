/* Rows of the table in proto/limits.h. */
#pragma once

#define MCP_LIMITS(X)                                                                                                  \
        X(MCP_MESSAGE_BYTES, 1 << 20, "One message to `sbx-agent mcp`. A longer one gets an error and is skipped.")    \
        X(MCP_CALLS, 64, "Unanswered calls to one `sbx-agent mcp`. Further ones get an error.")                        \
        X(MCP_QUESTIONS, 64, "Requests and uncollected answers in one `sbx-agent mcp`. The oldest answer goes first.") \
        X(MCP_WAIT_SECONDS, 3600, "How long one MCP call waits for the user. The request stays open after it.")
