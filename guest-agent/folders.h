/* The folder.* methods. Changes run one at a time, each as a few jobs. */
#pragma once

#include "guest-agent/child.h"
#include "proto/rpc.h"

/* True while a job rearranges the views. A copy of one made now might miss a folder. */
bool folders_are_changing(void);
/* job_start(), for a job that rearranges them. It waits for its turn. */
void folders_rearrange(JobWork *work, JobDone *done, void *userdata, uint64_t timeout_ms);

extern const RpcMethod folder_methods[];
