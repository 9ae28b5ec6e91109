/* Rows of the table in proto/limits.h. */
#pragma once

#define MCP_LIMITS(X)
