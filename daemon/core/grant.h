/* A grant is the decision that a sandbox may have a folder or a file. While the sandbox runs, a share carries it out.
 */
#pragma once

#include "daemon/core/machine.h"
#include "daemon/host/folder.h"

typedef struct Grant {
        TAILQ_ENTRY(Grant) link;
        Sandbox *sandbox;
        unsigned references;

        char id[ID_SIZE];
        char *path; /* resolved; a cache has none, see setup/cache.h */
        bool writable, workspace, file;
        uint64_t session;     /* 0: every session */
        uint64_t deadline_ms; /* on the wall clock; 0: kept */
        struct event *deadline_timer;
        bool listed, revoked;

        char share[ID_SIZE]; /* empty while no file server can exist */
        struct event *server_watch;
        struct GuardLink *guard; /* NULL unless its share has one */
        uint64_t shared_ms;
        bool launching, live, unsharing;
} Grant;

/* Listed, but neither stored nor shared. The sandbox's list holds the reference. */
Grant *grant_new(Sandbox *sandbox, const char *path, bool writable, uint64_t session, uint64_t deadline_ms);
Grant *grant_ref(Grant *grant);
void grant_unref(Grant *grant);
DEFINE_SCOPED(Grant, grant_unref);

int grants_load(Sandbox *sandbox, Error *error);
int grant_save(Grant *grant, Error *error);
/* Takes a grant that has no share off its list. */
void grant_unlist(Grant *grant);
void grants_forget(Sandbox *sandbox);

Grant *grant_workspace(const Sandbox *sandbox);
bool grant_is_visible(const Grant *grant, uint64_t session);
json_t *grant_describe(const Grant *grant);
json_t *grant_list(const Sandbox *sandbox);
const char *access_name(bool writable);

/* The folder policy, for a folder that was opened under the name `asked`. */
int folder_check(Daemon *daemon, const Folder *folder, const char *asked, Error *error);

/* Waits. Gives the path of the grant that a user means by `path`, which may lead through a symlink. */
int grant_path_find(Sandbox *sandbox, const Owner *owner, const char *path, char **granted, Error *error);
/* These two wait, and need no lock. Once they return, nothing in the guest reaches the folder through the grants that
 * they name. `by` and `why` are for the audit log. */
int grant_revoke(Grant *grant, const char *by, const char *why, Error *error);
int grants_revoke_path(Sandbox *sandbox, const char *path, Error *error);
/* These two work in the background. `by` and `why` must be constants. */
void grant_end_soon(Grant *grant, const char *by, const char *why);
void grants_end_session(Sandbox *sandbox, uint64_t session);
/* The VM is gone, and with it every share and every grant that is not kept. */
void grants_settle(Sandbox *sandbox);

/* grant-share.c. The first two need the sandbox's lock, and all but the last three wait. */
int grant_share(Grant *grant, Machine *machine, const Owner *owner, const Folder *folder, Error *error);
int grants_share_all(Machine *machine, const Owner *owner, Error *error);
int grant_unshare(Grant *grant, Error *error);
/* Ends a share that has failed. A kept grant stays, and the next grants_share_all() mends it. */
int grant_cut_share(Grant *grant, const char *why, Error *error);
/* Makes the guest's mounts match the shares. */
int grants_reconcile(Machine *machine, Error *error);
/* After a restart of sbxd: takes up the file servers that a grant names, and ends the others. */
void grants_adopt(Machine *machine);
/* Its file server or its guard has gone. */
void grant_lose_share(Grant *grant);
void grant_forget_share(Grant *grant);
