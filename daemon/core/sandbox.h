/* A sandbox: its stored settings, and what hangs on it while sbxd runs. */
#pragma once

#include "daemon/core/daemon.h"
#include "daemon/core/sandbox-setup.h"
#include "daemon/host/disks.h"
#include "proto/limits.h"

typedef struct Machine Machine;

typedef enum SandboxState {
        SANDBOX_STOPPED,
        SANDBOX_STARTING,
        SANDBOX_RUNNING,
        SANDBOX_STOPPING,
} SandboxState;

struct Sandbox {
        TAILQ_ENTRY(Sandbox) link;
        Daemon *daemon;
        unsigned references;

        char id[ID_SIZE];
        uid_t owner;
        uid_t payer; /* whose quota it counts towards: the owner, or who asked for a builder's image */
        bool is_builder;
        char name[LIMIT_NAME_BYTES + 1];
        uint64_t created_ms;
        bool ephemeral;
        char *label;
        json_t *env;
        json_t *setup; /* see sandbox-setup.h */
        Resources resources;
        char *image;   /* NULL until the first start has made its disks */
        char *problem; /* why it last stopped by itself, or does not answer */

        SandboxState state;
        Machine *machine;
        TAILQ_HEAD(, Grant) grants;
        TAILQ_HEAD(, Request) requests;
        TAILQ_HEAD(, Session) sessions; /* the running ones */
        uint64_t last_session;
        struct Network *network;

        Condition changed; /* woken for any change to the sandbox or to what hangs on it */
        bool locked;
        unsigned stoppers; /* while there are any, a start gives up */
        bool removed;
        bool held; /* an ephemeral sandbox's creator is still connected */

        struct event *idle_timer;
        uint64_t requests_paid_until; /* the rate limit on requests */
        uint64_t rows_paid_until;     /* and on rows that are stored one by one */
        json_t *audit_counts;
        struct event *audit_timer;
};

/* What sandbox.create and sandbox.set may say. Zero or NULL leaves a setting as it is. */
typedef struct SandboxSettings {
        const char *workspace;
        bool no_workspace;
        json_t *mounts, *remove_mounts, *copies, *remove_copies;
        bool force;
        json_t *env, *remove_env;
        const char *label;
        Resources resources;
        json_t *allow, *remove_allow, *secrets, *remove_secrets;
        RpcTristate ask, offline;
        SetupChange setup;
        const Owner *builds_for; /* makes it a builder; no caller can say this */
} SandboxSettings;

/* From a stored row, without its grants, sessions or machine. The daemon's list holds the reference. */
Sandbox *sandbox_load(Daemon *daemon, const json_t *row);
Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
DEFINE_SCOPED(Sandbox, sandbox_unref);

/* Gives a reference. Another user's sandbox is as unknown as one that does not exist. */
int sandbox_find(Daemon *daemon, uid_t owner, const char *name, Sandbox **sandbox, Error *error);
int sandbox_save(Sandbox *sandbox, Error *error);
/* Deletes the row and takes the sandbox off the list. Its disks and machine must be gone. */
int sandbox_forget(Sandbox *sandbox, Error *error);
void sandbox_set_state(Sandbox *sandbox, SandboxState state);
void sandbox_set_problem(Sandbox *sandbox, const char *problem);
/* Starts a task that gets a reference of its own. */
void sandbox_spawn(Sandbox *sandbox, void (*run)(Sandbox *sandbox));

/* The lock orders whatever gives a sandbox something: a start, a setting, a grant. Taking away needs no lock, so that
 * a guest that stalls the holder cannot stall that too. Waits, and fails if the sandbox is removed meanwhile. */
int sandbox_lock(Sandbox *sandbox, Sandbox **lock, Error *error);
void sandbox_unlock(Sandbox *sandbox);
DEFINE_SCOPED(Sandbox, sandbox_unlock);

/* These wait. `name` may be NULL. sandbox_create() gives a reference. */
int sandbox_create(Daemon *daemon, const Owner *owner, const char *name, bool ephemeral,
                   const SandboxSettings *settings, Sandbox **sandbox, Error *error);
int sandbox_set(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, Error *error);
int sandbox_describe(Sandbox *sandbox, json_t **description, Error *error);
/* With a `folder`, only those whose workspace is that folder or holds it. */
json_t *sandbox_list(Daemon *daemon, uid_t owner, const char *folder);

bool sandbox_is_missing(const Sandbox *sandbox, DisksUsage usage);
