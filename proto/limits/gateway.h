/* Rows of the table in proto/limits.h. */
#pragma once

#define GATEWAY_LIMITS(X)                                                                                              \
        X(TOOL_SERVERS, 64, "MCP servers of one user.")                                                                \
        X(SANDBOX_TOOL_SERVERS, 16, "MCP servers that are enabled for one sandbox.")                                   \
        X(TOOL_SERVER_BYTES, 64 << 10, "The definition of an MCP server, with its variables, as JSON.")                \
        X(TOOL_SERVER_PATHS, 512, "Paths that the command and the variables of an MCP server name.")                   \
        X(TOOL_SERVER_LIST_BYTES, 512 << 10, "All of a user's MCP servers as they are listed, without variables.")     \
        X(TOOL_PATTERNS, 256, "Tool names and globs in one list of `allow`, `deny` or `ask`.")                         \
        X(TOOL_NAME_BYTES, 128, "A tool's name with its server's. A tool with a longer one is not offered.")           \
        X(TOOL_CALLS, 24, "Open tool calls and listings of one sandbox. Further ones get an error.")                   \
        X(TOOL_WATCHES, 16, "Agents in one sandbox that are told when the tools change. Further ones wait.")           \
        X(TOOL_ARGUMENT_BYTES, 120 << 10, "The arguments of a tool call, as JSON. More is an error.")                  \
        X(TOOL_ARGUMENT_DEPTH, 48, "Nesting in the arguments of a tool call. Deeper is an error.")                     \
        X(TOOL_QUESTION_BYTES, 8 << 10, "The arguments of a call that the user is asked about. More is denied.")       \
        X(TOOL_RESULT_BYTES, 4 << 20, "A tool's result, and all the tools of a sandbox, as JSON. More is an error.")   \
        X(TOOL_PROGRESS_NOTES, 16, "Progress notifications that a guest has not fetched. The oldest go first.")        \
        X(TOOL_LIST_SECONDS, 8, "How long an agent's listing waits for a server. Its tools are then announced later.") \
        X(TOOL_PAGE, 200, "Tools on one page of `tools/list`.")
