/* The mount calls behind folder.mount and folder.unmount. They may wait for a file server, so only jobs make them.
 *
 * A share is mounted once, at a place of its own, and bound at its host path in each view that has it. In a view the
 * folders are layers, in the order of the list. To add or take out a layer, those above it are lifted off and put
 * back. They are moved, not bound anew, so that processes working in them notice nothing. */
#pragma once

#include "guest-agent/agent.h"
#include "guest-agent/view.h"

#define MOUNTS_SHARES AGENT_RUN "/shares"
#define MOUNTS_LIFTED AGENT_RUN "/lifted"

typedef struct Folder {
        TAILQ_ENTRY(Folder) link;
        char *tag, *path;
        char *source; /* for a private copy: the guest's folder that stands in for a share */
        bool writable;
        bool file;  /* what is bound is one file of the share, named as in `path` */
        View *only; /* NULL: every view */
} Folder;

TAILQ_HEAD(FolderList, Folder);

void mounts_init(void);

/* Waits for the hot-plugged device, mounts it, and checks that its server answers. */
int share_mount(const Folder *folder, Error *error);
int share_unmount(const Folder *folder, Error *error);

/* These act on the view that the caller is in. `folder` must be in its list. */
int layer_add(const View *view, const Folder *folder, Error *error);
/* Without `lift` no path below the folder is walked, which is for when its server hangs. */
int layer_remove(const View *view, const Folder *folder, bool lift, Error *error);
