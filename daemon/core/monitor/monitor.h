/* The monitor: the gates tell it what a sandbox does, and it judges by its rules what the steps add up to. What it has
 * counted is stored with the sandbox. Refusals need no call: it sees each one that goes to audit_count() or
 * audit_record_many(), and takes those of the gate "file" for tries at hidden or protected files. */
#pragma once

#include "daemon/core/audit.h"
#include "daemon/core/machine.h"
#include "daemon/host/folder.h"

/* Waits until the network gate counts what is sent. Call it before the guest can read private data: `target` is a
 * granted folder, or a file in one. After a failure the read must not happen. */
int monitor_read_private(Sandbox *sandbox, const char *target, Error *error);

/* Waits. Call it before a workspace is shared. The first time that its owner shares this path, notes its git remotes. */
int monitor_note_workspace(Sandbox *sandbox, const Owner *owner, const Folder *folder, Error *error);

/* Waits, also for the user. Judges the deletion of one file that cannot be restored, or with `repository` of a .git.
 * `path` is the full host path. Gives {"granted", "all"}; with "all", the user has agreed to the rest of this sweep. */
int monitor_judge_deletion(Sandbox *sandbox, const char *path, bool repository, json_t **result, Error *error);
