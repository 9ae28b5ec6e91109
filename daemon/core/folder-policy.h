/* Which folders may be shared at all, judged by path alone. */
#pragma once

#include "proto/error.h"

typedef struct FolderPolicy {
        const char *home;               /* the owner's; may be NULL */
        const char *const *own_folders; /* the daemon's; ends with NULL */
} FolderPolicy;

/* 0 if the folded, absolute `path` may be shared, -EPERM if only with force, and -EACCES if never. */
int folder_policy_check(const FolderPolicy *policy, const char *path, Error *error);
/* The same for a single file. */
int file_policy_check(const FolderPolicy *policy, const char *path, Error *error);
