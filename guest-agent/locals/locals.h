/* Local folders: subfolders of the workspace whose content is on the home disk. Those that the host has are found by a
 * search, and those that a session makes are reported by its watcher. */
#pragma once

#include "guest-agent/child.h"
#include "guest-agent/locals/cover.h"
#include "proto/rpc.h"

/* NULL while the sandbox has none. */
const LocalSettings *locals_settings(void);
/* `done` runs once they are in force, which may be at once. */
void locals_configure(const char *workspace, json_t *patterns, JobDone *done, void *userdata);
/* Catches up with the host before a session starts. In a large workspace `done` runs without waiting for that. */
void locals_refresh(JobDone *done, void *userdata);

/* For watchers, on the agent's socket. Each gives {code}: an errno, or 0. ESRCH means that the path is not local. */
extern const RpcMethod locals_methods[];
