/* Reading the user's home folder without being led astray. People link their settings to a repository of dotfiles, and
 * a sandbox may once have worked in it. So a symlink is followed only where no sandbox can have put it. */
#pragma once

#include <sys/stat.h>

#include "proto/error.h"

typedef struct Home {
        char *path;                                         /* without symlinks */
        bool (*is_shared)(void *context, const char *path); /* whether a sandbox can write it now */
        void *context;
} Home;

/* A file or folder that was reached. */
typedef struct Place {
        int fd;     /* from pin_open() */
        char *path; /* without symlinks */
        struct stat status;
} Place;

void place_clear(Place *place);
#define scoped_place __attribute__((cleanup(place_clear))) Place

/* `path` is absolute, or relative to `from`, or without that to the home folder. -ELOOP: a symlink was not followed. */
int home_find(Home *home, const Place *from, const char *path, Place *found, Error *error);
/* Whether only the user can have made this entry: it lies directly in the home folder, or in a tree that is shared
 * only by force, and is not shared now. */
bool home_vouches_for(Home *home, const char *path);
/* Reads a regular file, and adds a NUL. `size` may be NULL. */
int place_read(const Place *place, char **text, size_t *size, Error *error);
