/* The audit log: one hash chain for each owner. Whatever gives access is recorded first, and is refused if it cannot
 * be. Whatever takes access away goes ahead regardless. */
#pragma once

#include "daemon/core/daemon.h"

typedef struct AuditEntry {
        const char *gate;     /* "folder", "lifecycle", ... */
        const char *action;   /* "grant", "start", ... */
        const char *target;   /* NULL: the sandbox itself */
        const char *decision; /* "allow", "deny" or "ask" */
        const char *by;       /* "user", "agent", "policy", "timeout", "sbxd", or a rule */
        const char *detail;   /* may be NULL */
        uint64_t session;     /* 0 for none */
} AuditEntry;

/* `error` may be NULL, and a failure then goes to the daemon's own log. */
int audit_record(Sandbox *sandbox, const AuditEntry *entry, Error *error);
/* For what concerns no running sandbox. `sandbox` is a name, or NULL. */
int audit_record_for(Daemon *daemon, uid_t owner, const char *sandbox, const AuditEntry *entry, Error *error);
/* For what a busy guest does many times a second. Within a budget each gets a row; beyond it they are counted, and
 * only the first of equal ones is recorded before it takes effect. */
int audit_record_many(Sandbox *sandbox, const AuditEntry *entry, uint64_t count, Error *error);
/* For refusals that a guest can cause at will. The first is recorded; equal ones that follow soon become one row. */
void audit_count(Sandbox *sandbox, const AuditEntry *entry);
void audit_flush_counts(Sandbox *sandbox);

/* One page: {"rows", "pruned", "next"}. Unless `last` is 0, it begins with the newest `last` matching rows. */
int audit_list(Daemon *daemon, const AuditQuery *query, unsigned last, json_t **page, Error *error);
/* Waits. Gives {"rows", "first", "last"}, or an error that names the first bad row. */
int audit_verify(Daemon *daemon, uid_t owner, json_t **summary, Error *error);
