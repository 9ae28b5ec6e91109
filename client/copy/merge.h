/* What a guest's change makes of the file that the host has now. */
#pragma once

#include "client/copy/compare.h"
#include "client/copy/landing.h"
#include "client/copy/returned.h"

typedef struct Outcome {
        const char *conflict; /* why it cannot be applied, or NULL */
        bool needed, merged;  /* without `needed`, the host has it already */
        Version version;      /* to write, from the returned objects; a mode of 0 removes the file */
        mode_t kept_mode;     /* of a file that is replaced, or 0 */
        Inode inode;          /* of what the host has */
} Outcome;

/* The user may have merged a branch that `apply --branch` made. Where the folder has a file as it then was, makes that
 * the start of the file's change, and drops a change of which nothing is left. */
int merge_catch_up(const Returned *returned, const char *folder, Changes *changes, Error *error);
/* Only reads the folder, which is the landing's target. */
int merge_decide(const Returned *returned, const Landing *landing, const char *folder, const Change *change,
                 Outcome *outcome, Error *error);
/* Where the file system ignores case, a rename to another spelling finds its file under the new name already, and would
 * only remove it. Call this with the outcomes of all changes. */
void merge_follow_respellings(const Changes *changes, Outcome *outcomes);
/* Adds a needed outcome to the landing. *bytes counts what is written, against a limit. */
int merge_stage(const Returned *returned, Landing *landing, const char *path, const Outcome *outcome, uint64_t *bytes,
                Error *error);
