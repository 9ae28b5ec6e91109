/* An MCP call that the host answers. One call to the host opens the job and lasts as long as it; meanwhile tool.next
 * fetches its progress, which goes to the client, and its result in parts. The client's cancellation ends it. */
#pragma once

#include "guest-agent/mcp/uplink.h"
#include "proto/mcp/server.h"

/* Owes the call's answer. Exactly one of `result` and `error` is set; both are borrowed. */
typedef void JobDone(McpCall *call, json_t *result, const Error *error, void *userdata);

/* Takes over `params`. `done` runs unless the call is cancelled, and perhaps at once. */
void host_job_start(Uplink *uplink, McpCall *call, const char *method, json_t *params, JobDone *done, void *userdata);
