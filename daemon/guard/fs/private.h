/* What the files of fs/ share. */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>

#include "daemon/guard/fs/nodes.h"

/* How long the host's kernel keeps a name or attributes. virtiofsd asks for the same thing several times to serve one
 * request of the guest's, and this answers all but the first. It adds to the second for which the guest keeps them. No
 * check rests on it. */
#define CACHE_MS 50
#define CACHE_SECONDS (CACHE_MS / 1000.0)
#define TRANSFER_BYTES MIB

typedef struct Held Held;
typedef struct Watcher Watcher;
typedef struct Pruner Pruner;

struct Fs {
        Guard *guard;
        Nodes nodes;
        Node *single; /* a single-file share's file: the same node, whichever inode has the name */
        Watcher *watcher;
        Pruner *pruner;

        struct fuse_session *session;
        struct fuse_buf request; /* the one being served */
        char *input, *output;    /* room for a request, and for TRANSFER_BYTES */
        TAILQ_HEAD(HeldList, Held) held;
        size_t n_held;
        struct event *resumption, *pause, *rest;
        bool served; /* a request, since `rest` last ran */
};

struct Handle {
        GuardFile file;
        LIST_ENTRY(Handle) link;
        Node *node;
        char *path; /* at the time of opening */
};

/* Where the entry's strings and descriptor live. */
typedef struct Place {
        Node *folder; /* of a name that the request gave */
        int fd;       /* the entry's `parent`, unless that is borrowed */
        char path[PATH_SIZE];
} Place;

typedef struct Operation {
        GuardOp op;
        fuse_req_t request;
        Fs *fs;
        Node *node;     /* the entry's, if the request gave one */
        Handle *handle; /* an open file of that node, or NULL */
        Node *stale;    /* a node that its name no longer leads to */
        bool performed; /* the folder may have changed */
        Place place, target_place;
} Operation;

/* session.c */
static inline Node *fs_node(const Fs *fs, fuse_ino_t id) {
        return id == FUSE_ROOT_ID ? fs->nodes.root : (Node *)(uintptr_t)id; /* NOLINT(performance-no-int-to-ptr) */
}
static inline fuse_ino_t fs_node_id(const Fs *fs, const Node *node) {
        return node == fs->nodes.root ? FUSE_ROOT_ID : (uintptr_t)node;
}
static inline Handle *fs_handle(const struct fuse_file_info *info) {
        return info ? (Handle *)(uintptr_t)info->fh : NULL; /* NOLINT(performance-no-int-to-ptr) */
}
/* Takes the place of a reply. With a `delay_ms`, guard_resume() follows by itself. */
void fs_hold(Fs *fs, fuse_req_t request, uint64_t delay_ms);

/* place.c. Each fills the entry, with `hidden`. */
int place_name(Operation *operation, fuse_ino_t folder, const char *name);
int place_target(Operation *operation, fuse_ino_t folder, const char *name);
/* -ESTALE if the file is neither under a name that it had, nor open. `handle` may be NULL. */
int place_node(Operation *operation, fuse_ino_t id, Handle *handle);
/* The caller closes `place->fd`. */
int place_path(Guard *guard, const char *path, Place *place, GuardEntry *entry);
void entry_judge(Guard *guard, GuardEntry *entry);
int entry_stat_fd(GuardEntry *entry, int fd);
/* Opens the very file that the entry describes, or fails with ESTALE. */
int entry_open(Operation *operation, int flags);
/* The open file that policy_perform() put in the node's place, or NULL. */
Handle *node_substitute(const Node *node);
typedef struct FdPath {
        char text[32];
} FdPath;
FdPath fd_path(int fd);

/* operation.c */
#define OPERATION(name, fuse_request, op_kind)                  \
        __attribute__((cleanup(operation_end))) Operation name; \
        operation_begin(&(name), fuse_request, op_kind)
void operation_begin(Operation *operation, fuse_req_t request, GuardOpKind kind);
void operation_end(Operation *operation);
typedef int Action(Operation *operation, void *argument);
/* Takes a placed operation through the hooks. Returns 0, a negative errno or GUARD_HOLD. `action` may be NULL. */
int operation_run(Operation *operation, Action *action, void *argument);
/* Answers with what operation_run() returned, 0 too. */
void operation_answer(Operation *operation, int r);
/* Counts a lookup of the entry, and describes it for the kernel. */
int fs_introduce(Fs *fs, Node *folder, const GuardEntry *entry, struct fuse_entry_param *reply);
struct stat node_attributes(const Node *node);
mode_t mode_without_set_id(mode_t mode, bool is_folder);

/* Each fills in its share of the handlers. */
void attributes_register(struct fuse_lowlevel_ops *handlers);
void files_register(struct fuse_lowlevel_ops *handlers);
void listings_register(struct fuse_lowlevel_ops *handlers);
void names_register(struct fuse_lowlevel_ops *handlers);

/* watcher.c. All of them accept an Fs without a watcher. */
void watcher_start(Fs *fs);
void watcher_add(Fs *fs, Node *folder, const GuardEntry *entry);
void watcher_remove(Fs *fs, Node *folder);
size_t watcher_count(const Fs *fs);
/* Right after a change: takes its events out of the queue, so that they do not echo. */
void watcher_discount(Fs *fs, const GuardOp *own);

/* pruner.c */
int pruner_start(Fs *fs, Error *error);
void pruner_consider(Fs *fs);
