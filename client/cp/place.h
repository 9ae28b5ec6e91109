/* Finding a path of this machine, on whose way a sandbox may have put symlinks. */
#pragma once

#include "client/link.h"

typedef struct Place {
        int folder;        /* the place itself, or its parent if it is no folder */
        char *folder_path; /* for messages */
        char *name;        /* in that parent; NULL if the place is a folder */
} Place;

/* `path` is absolute, and its last name need not exist. Refuses a symlink that lies in a folder which one of the
 * user's sandboxes can write. */
int place_find(Link *link, const char *path, Place **place, Error *error);
void place_free(Place *place);
DEFINE_SCOPED(Place, place_free);
