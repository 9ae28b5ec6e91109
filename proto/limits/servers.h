/* Rows of the table in proto/limits.h. */
#pragma once

#define SERVER_LIMITS(X)                                                                                              \
        X(SERVER_INSTANCES, 256, "MCP servers in use by one user, counted for each sandbox. A further one fails.")    \
        X(SERVER_CALLS, 128, "Unanswered calls to one MCP server from one sandbox. Further ones fail.")               \
        X(SERVER_START_SECONDS, 60, "The start of an MCP server, and the listing of its tools. It then fails.")       \
        X(SERVER_SILENCE_SECONDS, 600, "A tool call without an answer or progress. It is then cancelled.")            \
        X(SERVER_CALL_SECONDS, 3600, "A tool call, even with progress. It is then cancelled.")                        \
        X(SERVER_IDLE_MINUTES, 60, "An MCP server that no agent is connected to. It is then stopped.")                \
        X(SERVER_MESSAGE_BYTES, 16 << 20, "One message from an MCP server. A longer one fails its open calls.")       \
        X(SERVER_RESULT_BYTES, 960 << 10, "A tool's result, and a server's list of tools. A larger one is an error.") \
        X(SERVER_DEPTH, 56, "Nesting in such a result. Deeper is an error.")                                          \
        X(SERVER_UNREAD_BYTES, 8 << 20, "Messages that a stdio MCP server has not read. Further calls fail.")         \
        X(SERVER_STRAY_LINES, 1000, "Lines in a row from an MCP server that are not JSON-RPC. More end it.")          \
        X(SERVER_STRAY_SECONDS, 30,                                                                                   \
          "A tool call without an answer or progress after such a line. It is then cancelled.")                       \
        X(SERVER_TOOLS, 2000, "Tools of one MCP server, and pages of them. With more, listing them fails.")           \
        X(SERVER_ROUNDS, 16, "Times that an MCP server may ask for one call to be repeated. It then fails.")          \
        X(SERVER_PROGRESS_PER_SECOND, 20, "Progress reports of one tool call, on average. Further ones are dropped.") \
        X(SERVER_METADATA_BYTES, 256 << 10,                                                                           \
          "One document of an MCP server's OAuth discovery. A larger one is an error.")
