/* What a guest has under way at the gateway. The guest names a job in the call that opens it, and while that call stays
 * open, fetches the job's progress and then its result, in parts, with tool.next. So nothing is sent unasked, and no
 * result is large enough to hold up the channel. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct ToolJob ToolJob;

/* `id` is NULL for a watch, which is only counted. */
int tool_job_open(Sandbox *sandbox, const char *id, ToolJob **job, Error *error);
void tool_job_close(ToolJob *job);
DEFINE_SCOPED(ToolJob, tool_job_close);

/* `note` is {"progress", "total"?, "message"?}, unchecked. */
void tool_job_progress(ToolJob *job, const json_t *note);
/* Waits until the guest has fetched all of it. */
int tool_job_deliver(ToolJob *job, const json_t *result, Error *error);
/* Waits for news: {"progress": [notes]}, and once there is a result, "part" and "last". */
int tool_job_next(Sandbox *sandbox, const char *id, json_t **news, Error *error);
