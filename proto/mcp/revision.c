#include "proto/mcp/revision.h"

#include "proto/util.h"

const char *const mcp_handshake_revisions[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", NULL };
const char *const mcp_stateless_revisions[] = { "2026-07-28", NULL };

const char *mcp_revision_agree(const char *wanted) {
        return strv_contains(mcp_handshake_revisions, wanted) ? wanted : mcp_handshake_revisions[0];
}
