/* The monitor: the gates tell it what a sandbox does, and it judges by its rules what the steps add up to. What it has
 * counted is stored with the sandbox. Refusals need no call: it sees each one that goes to audit_count() or
 * audit_record_many(), and takes those of the gate "file" for tries at hidden or protected files. */
#pragma once

#include "daemon/core/audit.h"
#include "daemon/core/machine.h"
#include "daemon/host/folder.h"

/* When the sandbox is freed. */
void monitor_release(Sandbox *sandbox);
/* Gives a clone that has never run all that was counted and chosen for its source. */
int monitor_inherit(Sandbox *clone, Sandbox *source, Error *error);

/* Waits until the network gate counts what is sent. Call it before the guest can read private data: `target` is a
 * granted folder, or a file in one. After a failure the read must not happen. */
int monitor_read_private(Sandbox *sandbox, const char *target, Error *error);

/* Waits. Call it before a workspace is shared. The first time that its owner shares this path, notes its git remotes.
 */
int monitor_note_workspace(Sandbox *sandbox, const Owner *owner, const Folder *folder, Error *error);
/* The same for a private copy, whose client has read `urls`. They may be NULL. */
int monitor_note_copy(Sandbox *sandbox, const char *path, const json_t *urls, Error *error);

/* Waits, also for the user. Judges the deletion of one file that cannot be restored, or with `repository` of a .git.
 * `path` is the full host path. Gives {"granted", "all"}. "all" is false: each file of a sweep is counted. */
int monitor_judge_deletion(Sandbox *sandbox, const char *path, bool repository, json_t **result, Error *error);

/* The audit log calls this for each entry that a guest can cause. */
void monitor_observe(Sandbox *sandbox, const AuditEntry *entry, uint64_t count);

/* One call of an MCP tool, classified. */
typedef struct ToolUse {
        const char *target, *arguments;
        bool is_private, is_open_world, is_destructive;
        bool approved; /* the user has seen this very call, and said yes */
} ToolUse;

/* These wait. The first decides on the call. The second notes its answer, before the guest gets any of that. */
int monitor_judge_tool(Sandbox *sandbox, const ToolUse *use, Error *error);
int monitor_note_tool(Sandbox *sandbox, const ToolUse *use, Error *error);

/* For the network gate. Both wait, also for the user. `sent` has bytes by target, and `from` times. */
int monitor_allow_upload(Sandbox *sandbox, const char *host, uint16_t port, json_t *sent, json_t **result,
                         Error *error);
int monitor_judge_request(Sandbox *sandbox, const char *host, uint16_t port, const char *request, Error *error);
int monitor_note_intake(Sandbox *sandbox, json_t *from, Error *error);
/* Waits. Sends a connected gate its orders, whatever it had. */
int monitor_tell_gate(Machine *machine, Error *error);

/* settings.c. Without a sandbox, these are about all of the owner's. */
typedef struct MonitorChange {
        json_t *actions; /* by rule: an action, or "default" */
        json_t *remotes;
        bool reset;
} MonitorChange;

int monitor_describe(Daemon *daemon, uid_t owner, Sandbox *sandbox, json_t **description, Error *error);
/* Waits. */
int monitor_change(Daemon *daemon, uid_t owner, Sandbox *sandbox, const MonitorChange *change, Error *error);
