/* The revisions of the Model Context Protocol that we speak. Up to 2025-11-25 a connection opens with `initialize`,
 * which fixes its revision. From 2026-07-28 on there is no handshake, and each request names its own in `_meta`. */
#pragma once

#define MCP_META_REVISION "io.modelcontextprotocol/protocolVersion"
#define MCP_META_CAPABILITIES "io.modelcontextprotocol/clientCapabilities"
#define MCP_META_SERVER "io.modelcontextprotocol/serverInfo"
#define MCP_META_SUBSCRIPTION "io.modelcontextprotocol/subscriptionId"

typedef enum McpErrorCode {
        MCP_PARSE_ERROR = -32700,
        MCP_INVALID_REQUEST = -32600,
        MCP_METHOD_NOT_FOUND = -32601,
        MCP_INVALID_PARAMS = -32602,
        MCP_INTERNAL_ERROR = -32603,
        MCP_UNSUPPORTED_REVISION = -32022,
} McpErrorCode;

/* Newest first. Each ends with NULL. */
extern const char *const mcp_handshake_revisions[];
extern const char *const mcp_stateless_revisions[];

/* The answer to `initialize`: the revision that the client wants if we speak it, else our newest with a handshake. */
const char *mcp_revision_agree(const char *wanted);
