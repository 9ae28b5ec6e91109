/* sbxd's side of the guards. Each share of a guarded sandbox, and each share of a single file, has an sbx-guard of its
 * own. A guard handles names that a guest chose, so all that it says is untrusted. */
#pragma once

#include "daemon/core/grant.h"

/* Whether the grant's running share has a guard. */
bool grant_is_guarded(const Grant *grant);
/* Waits. Takes over `params`. Fails with ENOTCONN unless the grant is guarded. The result is untrusted. */
int guard_call(Grant *grant, const char *method, json_t *params, uint64_t timeout_ms, json_t **result, Error *error);
/* Waits. The ledger of this sandbox and granted path, open for reading and writing. Without `create`, -ENOENT if no
 * guard has had it. Two sessions' grants of one path give two guards the same ledger. */
int guard_ledger_open(Sandbox *sandbox, const char *path, bool create, Error *error);
/* Waits. Every ledger of the sandbox, also of grants that have ended, open for reading. Close each, and free *fds. */
int guard_ledgers_list(Sandbox *sandbox, int **fds, size_t *count, Error *error);

/* Whether a share that is made now gets a guard. */
bool grant_wants_guard(const Grant *grant);
/* Whether a running share has a guard that it should not have, or the other way round. */
bool guards_need_restart(const Sandbox *sandbox);
json_t *guard_policy(const Grant *grant);
/* Whether the sandbox's settings hide `path`, by its name, in a share of `folder`. Both are absolute. */
bool guard_hides(const Sandbox *sandbox, const char *folder, const char *path, bool is_folder);
int guard_check_setup(const json_t *setup, Error *error);
/* The host path that a guard means by `untrusted`. Fails if that is outside its grant. */
int guard_full_path(const Grant *grant, const char *untrusted, char **path, Error *error);

/* Waits. Connects to the guard of the share that has just been started. */
int guard_open(Grant *grant, Machine *machine, Error *error);
/* After a restart of sbxd: the same in the background, if the share has a guard. */
void guard_adopt(Grant *grant, Machine *machine);
/* Withdraws its questions. */
void guard_close(Grant *grant);
/* Waits, and needs no lock. Once it returns, the policy is in force in each share that holds `path`, or in all for
 * NULL. A share whose guard does not confirm that is ended. */
int guards_publish(Sandbox *sandbox, const char *path, Error *error);

/* Waits. Gives {"hidden", "tracked", "truncated"}, with absolute paths, for the running shares that `session` sees, or
 * with `all` for every one. */
json_t *guards_list_hidden(Sandbox *sandbox, uint64_t session, bool all);
