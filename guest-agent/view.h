/* A view is a mount namespace. The agent's own has the folders of the whole sandbox, and each session starts with a
 * copy of it. Folders do not propagate between views: a job visits each, since only unshared mounts can be moved. */
#pragma once

#include <sys/types.h>

#include "proto/error.h"

typedef struct View {
        TAILQ_ENTRY(View) link;
        unsigned references;
        int fd;
        ino_t inode;
} View;

/* Call once both disks are mounted, and before any folder is. */
int views_init(Error *error);
/* Has the disks and never a folder, so that no path in it leads to a file server. NULL before views_init(). */
View *view_bare(void);
/* The agent's own view. view_next() goes on to those of sessions. */
View *view_main(void);
View *view_next(const View *view);

View *view_new(Error *error);
View *view_ref(View *view);
void view_unref(View *view);
DEFINE_SCOPED(View, view_unref);

/* Moves the calling process into the view, and to its root. */
int view_enter(const View *view, Error *error);
bool view_holds_process(const View *view, pid_t pid);
