/* Private copies, as sbxd knows them: the list "copies" of a set-up, each {path, id, workspace, sent}. The files are on
 * the guest's home disk, where a client has put them. A path is the client's and is never opened here. */
#pragma once

#include "daemon/core/machine.h"

extern const RpcField copy_fields[];

/* Replaces the list in `setup`, which must not be the sandbox's own, by what the settings make of it. */
int copies_plan(const Sandbox *sandbox, const SandboxSettings *settings, json_t *setup, Error *error);
/* Waits. `before` and `planned` are the set-up without and with these settings. */
int copies_tell_monitor(Sandbox *sandbox, const SandboxSettings *settings, const json_t *before, const json_t *planned,
                        Error *error);
/* Fails if sharing `path` would share the original of a copy. */
int copies_check_share(const Sandbox *sandbox, const char *path, bool writable, Error *error);
/* Whether the guest's disk may hold work that exists nowhere else. */
bool copies_have_arrived(const Sandbox *sandbox);
/* Brings a running guest from the copies of the set-up `before` to the sandbox's present ones. */
int copies_apply(Sandbox *sandbox, const json_t *before, Error *error);
/* Fails only with the link: a guest that has lost a copy must still start. */
int copies_tell_guest(Machine *machine, Error *error);

/* The workspace's path, whether it is shared or copied, or NULL. */
const char *workspace_path(const Sandbox *sandbox);
/* Fails while the workspace is a copy that has not arrived. */
int copies_check_workspace(const Sandbox *sandbox, Error *error);
