/* Puts a guest's commits, with their ids, on a branch of the host's repository, and its uncommitted work in one more. A
 * branch only ever moves forward, and neither the working tree nor the index is touched. */
#pragma once

#include "client/copy/compare.h"
#include "client/copy/returned.h"

typedef struct Branch {
        git_repository *host;
        const Returned *returned;
        const char *sandbox;
        char *reference;

        Changes changes; /* of all that is new to the host */
        Ids commits;     /* the guest's, each after its parents */
        Ids parents;     /* of the commit that is added */
        git_oid old_tip; /* zero for a new branch */
        bool adds_commit, moves;
} Branch;

int branch_check_name(const char *name, Error *error);
/* Checks all, and writes nothing. The arguments must outlive the plan. */
int branch_plan(git_repository *host, const Returned *returned, const char *name, const char *sandbox, Branch **branch,
                Error *error);
int branch_write(const Branch *branch, Error *error);
void branch_free(Branch *branch);
DEFINE_SCOPED(Branch, branch_free);
