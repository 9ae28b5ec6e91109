/* The way of one operation through the hooks of guard.h, and its answer. */
#include <fcntl.h>
#include <stdio.h>

#include "daemon/guard/fs/private.h"

#define TICK_MS 12 /* the kernel rounds a time-out up to its own clock */

void operation_begin(Operation *operation, fuse_req_t request, GuardOpKind kind) {
        /* Member by member, to leave the paths' 8 KiB alone. */
        operation->op = (GuardOp){ .kind = kind, .changes = kind >= GUARD_CREATE };
        operation->op.entry.parent = operation->op.target.parent = operation->op.now.parent = -1;
        operation->request = request;
        operation->fs = fuse_req_userdata(request);
        operation->node = operation->stale = operation->place.folder = operation->target_place.folder = NULL;
        operation->handle = NULL;
        operation->performed = false;
        operation->place.fd = operation->target_place.fd = -1;
}

/* The answer has gone out by now, so this costs the guest no time. */
void operation_end(Operation *operation) {
        if (operation->performed)
                watcher_discount(operation->fs, &operation->op);
        fd_close(&operation->place.fd);
        fd_close(&operation->target_place.fd);
}

static bool makes_entry(const GuardOp *op) {
        return op->kind == GUARD_CREATE || op->kind == GUARD_MKDIR || op->kind == GUARD_MKNOD ||
               op->kind == GUARD_SYMLINK;
}

static int check_hidden(GuardOp *op) {
        if (!op->entry.hidden && !op->target.hidden)
                return 0;
        op->refusal = "hidden";
        return op->entry.hidden && !makes_entry(op) ? -ENOENT : -EACCES;
}

/* What is bound to fail is not put to the hooks, which might ask the user about it. */
static int check_possible(const Guard *guard, const GuardOp *op) {
        if (op->changes && !guard->writable)
                return -EROFS;
        if (op->changes && guard->only && (op->kind > GUARD_TOUCH || makes_entry(op) || !*op->entry.path))
                return -EACCES;
        if (makes_entry(op))
                return op->entry.exists ? -EEXIST : 0;
        if (!op->entry.exists && !(op->file && op->file->substituted))
                return -ENOENT;
        if (op->kind == GUARD_LINK && op->entry.unlinked)
                return -ENOENT;
        if (op->kind == GUARD_LINK || (op->kind == GUARD_RENAME && op->flags == RENAME_NOREPLACE))
                return op->target.exists ? -EEXIST : 0;
        return op->kind == GUARD_RENAME && op->flags == RENAME_EXCHANGE && !op->target.exists ? -ENOENT : 0;
}

static void observe_outcome(Operation *operation) {
        GuardOp *op = &operation->op;
        op->now = op->target.path ? op->target : op->entry;
        if (op->kind == GUARD_UNLINK || op->kind == GUARD_RMDIR)
                op->now.exists = false;
        else if (op->file)
                entry_stat_fd(&op->now, op->file->fd);
        else if (op->now.unlinked)
                entry_stat_fd(&op->now, operation->handle->file.fd);
        else
                guard_entry_stat(&op->now);

        if (op->file && (op->kind == GUARD_WRITE || op->kind == GUARD_TRUNCATE || op->flags & O_TRUNC))
                op->file->written = true;
}

static int perform(Operation *operation, Action *action, void *argument) {
        GuardOp *op = &operation->op;
        operation->performed = operation->performed || op->changes;
        if (!op->taken_over)
                return action ? action(operation, argument) : 0;

        int r = policy_perform(operation->fs->guard, op);
        if (r == 0 && (op->kind == GUARD_OPEN || op->kind == GUARD_CREATE))
                op->file->substituted = true;
        return r;
}

int operation_run(Operation *operation, Action *action, void *argument) {
        Guard *guard = operation->fs->guard;
        GuardOp *op = &operation->op;
        op->taken_over = false;

        int r = check_hidden(op);
        if (r == 0) {
                r = check_possible(guard, op);
                if (r < 0)
                        return r;
                r = policy_before(guard, op);
        }
        if (r == 0)
                r = journal_before(guard, op);
        if (r == GUARD_HOLD)
                return r;
        if (r == 0)
                r = perform(operation, action, argument);
        if (r == 0 && op->changes)
                observe_outcome(operation);

        op->result = r;
        policy_after(guard, op);
        journal_after(guard, op);
        return r;
}

void operation_answer(Operation *operation, int r) {
        if (r == GUARD_HOLD) {
                fs_hold(operation->fs, operation->request, 0);
                return;
        }
        /* On ESTALE the guest looks the path up once more. That must not be answered from the kernel's cache. */
        uint64_t now = r == -ESTALE && operation->stale ? now_monotonic_ms() : UINT64_MAX;
        if (operation->stale && operation->stale->cached_until_ms > now)
                fs_hold(operation->fs, operation->request, operation->stale->cached_until_ms - now);
        else
                fuse_reply_err(operation->request, -r);
}

struct stat node_attributes(const Node *node) {
        struct stat attributes = node->status;
        const Handle *substitute = node_substitute(node);
        if (substitute && fstat(substitute->file.fd, &attributes) == 0)
                attributes.st_nlink = 1;
        attributes.st_ino = node->number;
        return attributes;
}

int fs_introduce(Fs *fs, Node *folder, const GuardEntry *entry, struct fuse_entry_param *reply) {
        Node *node = fs->single;
        int r = node ? 0 : nodes_enter(&fs->nodes, folder, entry, &node);
        if (r < 0)
                return r;
        if (fs->guard->only && !fs->single) {
                fs->single = node;
                node->lookups++; /* never forgotten */
        }
        node->status = entry->status;
        node->lookups++;
        node->cached_until_ms = now_monotonic_ms() + CACHE_MS + TICK_MS;
        if (S_ISDIR(entry->status.st_mode))
                watcher_add(fs, node, entry);

        /* A single file's guest caches nothing either: it could not be told that the file was replaced. */
        double seconds = fs->single ? 0 : CACHE_SECONDS;
        *reply = (struct fuse_entry_param){
                .ino = fs_node_id(fs, node),
                .attr = node_attributes(node),
                .attr_timeout = seconds,
                .entry_timeout = seconds,
        };
        return 0;
}

/* On a folder the set-group-id bit runs nothing: it only passes the group on, which shared repositories rely on. */
mode_t mode_without_set_id(mode_t mode, bool is_folder) {
        return mode & ~(mode_t)(is_folder ? S_ISUID : S_ISUID | S_ISGID);
}
