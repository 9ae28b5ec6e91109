/* The requests that look up, make, move and remove names. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"

static int status_of(int result) {
        return result < 0 ? -errno : 0;
}

static void answer_entry(Operation *operation, int r, Node *folder, const GuardEntry *entry) {
        struct fuse_entry_param reply;
        if (r == 0)
                r = entry->exists ? fs_introduce(operation->fs, folder, entry, &reply) : -ENOENT;
        if (r == 0)
                fuse_reply_entry(operation->request, &reply);
        else
                operation_answer(operation, r);
}

/* Two kinds of name stay although no file has them: that of a substitute, and a single file's, which an editor may take
 * away for a moment, and whose loss would end the guest's mount of it. */
static void keep_absent_name(const Operation *operation, GuardEntry *entry) {
        const Fs *fs = operation->fs;
        const Node *node = nodes_find_name(&fs->nodes, operation->place.folder, entry->name);
        if (node && (node == fs->single || node_substitute(node))) {
                entry->exists = true;
                entry->status = node->status;
                entry->born = node->born;
        }
}

static void on_lookup(fuse_req_t request, fuse_ino_t folder, const char *name) {
        OPERATION(operation, request, GUARD_LOOKUP);
        GuardEntry *entry = &operation.op.entry;
        int r = place_name(&operation, folder, name);
        if (r == 0 && entry->hidden)
                r = operation_run(&operation, NULL, NULL);
        if (r == 0 && !entry->exists)
                keep_absent_name(&operation, entry);
        answer_entry(&operation, r, operation.place.folder, entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t count) {
        Fs *fs = fuse_req_userdata(request);
        Node *node = fs_node(fs, id);
        node->lookups -= MIN(count, node->lookups);
        nodes_collect(&fs->nodes, node);
        fuse_reply_none(request);
}

static int read_link(Operation *operation, void *text) {
        const GuardEntry *entry = &operation->op.entry;
        return readlinkat(entry->parent, entry->name, text, PATH_MAX - 1) < 0 ? -errno : 0;
}

static void on_readlink(fuse_req_t request, fuse_ino_t id) {
        OPERATION(operation, request, GUARD_READLINK);
        char text[PATH_MAX] = "";
        int r = place_node(&operation, id, NULL);
        if (r == 0)
                r = operation_run(&operation, read_link, text);
        if (r == 0)
                fuse_reply_readlink(request, text);
        else
                operation_answer(&operation, r);
}

static int make(Operation *operation, void *unused) {
        const GuardOp *op = &operation->op;
        if (op->kind == GUARD_MKDIR)
                return status_of(mkdirat(op->entry.parent, op->entry.name, op->mode));
        if (op->kind == GUARD_SYMLINK)
                return status_of(symlinkat(op->text, op->entry.parent, op->entry.name));
        return status_of(mknodat(op->entry.parent, op->entry.name, op->mode, 0));
}

static void serve_making(fuse_req_t request, GuardOpKind kind, fuse_ino_t folder, const char *name, mode_t mode,
                         const char *text) {
        OPERATION(operation, request, kind);
        operation.op.mode = mode_without_set_id(mode, kind == GUARD_MKDIR);
        operation.op.text = text;
        int r = place_name(&operation, folder, name);
        if (r == 0)
                r = operation_run(&operation, make, NULL);
        answer_entry(&operation, r, operation.place.folder, &operation.op.now);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode) {
        serve_making(request, GUARD_MKDIR, folder, name, mode & ALLPERMS, NULL);
}

static void on_mknod(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode, dev_t device) {
        if (S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode))
                serve_making(request, GUARD_MKNOD, folder, name, mode, NULL);
        else
                fuse_reply_err(request, EPERM);
}

static void on_symlink(fuse_req_t request, const char *text, fuse_ino_t folder, const char *name) {
        serve_making(request, GUARD_SYMLINK, folder, name, 0, text);
}

/* By descriptor, so that the file that gets the name is the one that was judged. */
static int add_name(Operation *operation, void *unused) {
        const GuardEntry *target = &operation->op.target;
        scoped_fd fd = entry_open(operation, O_PATH);
        return fd < 0 ? fd
                      : status_of(linkat(AT_FDCWD, fd_path(fd).text, target->parent, target->name, AT_SYMLINK_FOLLOW));
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t folder, const char *name) {
        OPERATION(operation, request, GUARD_LINK);
        int r = place_node(&operation, id, NULL);
        if (r == 0)
                r = place_target(&operation, folder, name);
        if (r == 0)
                r = operation_run(&operation, add_name, NULL);
        answer_entry(&operation, r, operation.target_place.folder, &operation.op.now);
}

/* The file that `entry` describes has lost that name. */
static void note_loss(Fs *fs, const Node *folder, const GuardEntry *entry) {
        Node *node = nodes_find(&fs->nodes, entry);
        if (node && (S_ISDIR(entry->status.st_mode) || entry->status.st_nlink <= 1))
                node->gone = true;
        nodes_drop_name(&fs->nodes, folder, entry->name);
}

static int remove_name(Operation *operation, void *unused) {
        const GuardOp *op = &operation->op;
        if (unlinkat(op->entry.parent, op->entry.name, op->kind == GUARD_RMDIR ? AT_REMOVEDIR : 0) < 0)
                return -errno;
        note_loss(operation->fs, operation->place.folder, &op->entry);
        return 0;
}

/* A name that only a substitute has is not in the folder, so nothing changes there. */
static bool drop_substitute(const Operation *operation) {
        Fs *fs = operation->fs;
        const GuardEntry *entry = &operation->op.entry;
        const Node *node = nodes_find_name(&fs->nodes, operation->place.folder, entry->name);
        if (entry->exists || !node || node == fs->single || !node_substitute(node))
                return false;
        nodes_drop_name(&fs->nodes, operation->place.folder, entry->name);
        return true;
}

static void serve_removal(fuse_req_t request, GuardOpKind kind, fuse_ino_t folder, const char *name) {
        OPERATION(operation, request, kind);
        int r = place_name(&operation, folder, name);
        if (r == 0 && !drop_substitute(&operation))
                r = operation_run(&operation, remove_name, NULL);
        operation_answer(&operation, r);
}

static void on_unlink(fuse_req_t request, fuse_ino_t folder, const char *name) {
        serve_removal(request, GUARD_UNLINK, folder, name);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t folder, const char *name) {
        serve_removal(request, GUARD_RMDIR, folder, name);
}

static int move_name(Operation *operation, void *unused) {
        const GuardEntry *from = &operation->op.entry, *to = &operation->op.target;
        unsigned asked = (unsigned)operation->op.flags;
        /* A file that has come to the target since it was judged must not be replaced. Not all file systems can. */
        unsigned flags = to->exists ? asked : RENAME_NOREPLACE;
        int r = status_of(renameat2(from->parent, from->name, to->parent, to->name, flags));
        if (r == -EINVAL && flags != asked)
                return status_of(renameat(from->parent, from->name, to->parent, to->name));
        return r == -EEXIST && flags != asked ? -ESTALE : r;
}

/* Gives a known file the name under which `entry` found it. */
static void note_arrival(Fs *fs, Node *folder, const GuardEntry *entry) {
        Node *node;
        if (nodes_find(&fs->nodes, entry))
                nodes_enter(&fs->nodes, folder, entry, &node);
        else
                nodes_drop_name(&fs->nodes, folder, entry->name);
}

/* Goes by what is there now, since policy_perform() may have done anything. */
static void note_rename(Operation *operation) {
        Fs *fs = operation->fs;
        const GuardOp *op = &operation->op;
        GuardEntry left = op->entry;
        guard_entry_stat(&left);
        if (op->flags != RENAME_EXCHANGE && op->target.exists && op->now.status.st_ino != op->target.status.st_ino)
                note_loss(fs, operation->target_place.folder, &op->target);
        note_arrival(fs, operation->target_place.folder, &op->now);
        note_arrival(fs, operation->place.folder, &left);
}

static void on_rename(fuse_req_t request, fuse_ino_t folder, const char *name, fuse_ino_t new_folder,
                      const char *new_name, unsigned flags) {
        OPERATION(operation, request, GUARD_RENAME);
        operation.op.flags = (int)flags;
        int r = flags == 0 || flags == RENAME_NOREPLACE || flags == RENAME_EXCHANGE ? 0 : -EINVAL;
        if (r == 0)
                r = place_name(&operation, folder, name);
        if (r == 0)
                r = place_target(&operation, new_folder, new_name);
        if (r == 0)
                r = operation_run(&operation, move_name, NULL);
        if (r == 0)
                note_rename(&operation);
        operation_answer(&operation, r);
}

void names_register(struct fuse_lowlevel_ops *handlers) {
        handlers->lookup = on_lookup;
        handlers->forget = on_forget;
        handlers->readlink = on_readlink;
        handlers->mkdir = on_mkdir;
        handlers->mknod = on_mknod;
        handlers->symlink = on_symlink;
        handlers->link = on_link;
        handlers->unlink = on_unlink;
        handlers->rmdir = on_rmdir;
        handlers->rename = on_rename;
}
