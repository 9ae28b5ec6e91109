/* A change to a sandbox's folders: opened and checked as a whole, and only then made. The sandbox's lock must be held
 * from the making of a plan until it is applied. */
#pragma once

#include "daemon/core/grant.h"

typedef struct GrantPlan GrantPlan;

typedef struct Approval {
        const Folder *folder;
        const char *asked;
        bool writable, force, keep;
        uint64_t session;
} Approval;

extern const RpcField mount_fields[];

/* Waits. */
int grant_plan_from_settings(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, GrantPlan **plan,
                             Error *error);
/* The approval must outlive the plan. */
int grant_plan_from_approval(Sandbox *sandbox, const Owner *owner, const Approval *approval, GrantPlan **plan,
                             Error *error);
/* Waits. */
int grant_plan_apply(GrantPlan *plan, Error *error);
void grant_plan_free(GrantPlan *plan);
DEFINE_SCOPED(GrantPlan, grant_plan_free);

/* Waits, and takes the lock itself. Gives the grant's description. */
int grant_add(Sandbox *sandbox, const Owner *owner, const char *path, bool writable, bool force, json_t **description,
              Error *error);
