/* Visits all that is below a folder of this machine, folders before their content. No symlink in it is followed. */
#pragma once

#include <sys/stat.h>

#include "proto/error.h"

#define WALK_SKIP 1

typedef struct WalkEntry {
        int parent;
        const char *name, *path; /* in the parent, and below the top */
        struct stat status;
} WalkEntry;

/* Returns 0, a negative errno, or WALK_SKIP to stay out of a folder. */
typedef int WalkVisit(const WalkEntry *entry, void *userdata, Error *error);

int walk(const char *top, WalkVisit *visit, void *userdata, Error *error);
int walk_at(int folder, const char *top, WalkVisit *visit, void *userdata, Error *error);
