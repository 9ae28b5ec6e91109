/* The requests that read and set attributes. One that sets several is several operations, each harmless to repeat. */
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"
#include "proto/guard.h"

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_ATIME_NOW | FUSE_SET_ATTR_MTIME_NOW)

typedef struct Wish {
        const struct stat *values;
        int which;
} Wish;

static void answer_attributes(const Operation *operation, bool nameless) {
        struct stat attributes = node_attributes(operation->node);
        if (nameless && operation->node != operation->fs->single)
                attributes.st_nlink = 0;
        fuse_reply_attr(operation->request, &attributes, operation->fs->single ? 0 : CACHE_SECONDS);
}

/* A file that is gone or hidden keeps the attributes that it last had, as it does for whoever holds it open. */
static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_LOOKUP);
        const GuardEntry *entry = &operation.op.entry;
        int r = place_node(&operation, id, NULL);
        if (r == 0 && entry->unlinked && !entry->hidden)
                operation.node->status = entry->status;
        if (r == 0 || r == -ESTALE || r == -ENOENT)
                answer_attributes(&operation, r < 0);
        else
                operation_answer(&operation, r);
}

/* A descriptor of the file that was judged, if one is at hand. */
static int open_descriptor(const Operation *operation) {
        if (operation->op.file)
                return operation->op.file->fd;
        const Handle *handle = LIST_FIRST(&operation->node->handles);
        return handle && operation->node != operation->fs->single ? handle->file.fd : -1;
}

static int set_mode(Operation *operation, void *unused) {
        const GuardOp *op = &operation->op;
        int fd = open_descriptor(operation);
        if (fd >= 0)
                return fchmod(fd, op->mode) < 0 ? -errno : 0;
        if (S_ISLNK(op->entry.status.st_mode))
                return -EOPNOTSUPP;
        scoped_fd pin = entry_open(operation, O_PATH);
        if (pin < 0)
                return pin;
        return chmod(fd_path(pin).text, op->mode) < 0 ? -errno : 0;
}

static int set_size(Operation *operation, void *unused) {
        const GuardOp *op = &operation->op;
        scoped_fd opened = op->file ? -1 : entry_open(operation, O_WRONLY);
        if (!op->file && opened < 0)
                return opened;
        return ftruncate(op->file ? op->file->fd : opened, (off_t)op->size) < 0 ? -errno : 0;
}

static struct timespec wished_time(const Wish *wish, int set, int set_now, struct timespec value) {
        if (wish->which & set_now)
                return (struct timespec){ .tv_nsec = UTIME_NOW };
        return wish->which & set ? value : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int set_owner_and_times(Operation *operation, void *argument) {
        const Wish *wish = argument;
        int fd = open_descriptor(operation);
        scoped_fd pin = fd < 0 ? entry_open(operation, O_PATH) : -1;
        if (fd < 0 && pin < 0)
                return pin;

        uid_t uid = wish->which & FUSE_SET_ATTR_UID ? wish->values->st_uid : (uid_t)-1;
        gid_t gid = wish->which & FUSE_SET_ATTR_GID ? wish->values->st_gid : (gid_t)-1;
        if (wish->which & SET_OWNER && fchownat(MAX(fd, pin), "", uid, gid, AT_EMPTY_PATH) < 0)
                return -errno;
        if (!(wish->which & SET_TIMES))
                return 0;

        const struct timespec times[] = {
                wished_time(wish, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wish->values->st_atim),
                wished_time(wish, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wish->values->st_mtim),
        };
        return utimensat(MAX(fd, pin), "", times, AT_EMPTY_PATH) < 0 ? -errno : 0;
}

static int apply(Operation *operation, GuardOpKind kind, Action *action, Wish *wish) {
        GuardOp *op = &operation->op;
        op->kind = kind;
        int r = operation_run(operation, action, wish);
        if (r == 0 && op->now.exists && !(op->file && op->file->substituted))
                operation->node->status = op->entry.status = op->now.status;
        return r;
}

static int apply_all(Operation *operation, Wish *wish) {
        GuardOp *op = &operation->op;
        int r = 0;
        if (wish->which & FUSE_SET_ATTR_MODE) {
                op->mode =
                        mode_without_set_id(wish->values->st_mode & ALLPERMS, S_ISDIR(operation->node->status.st_mode));
                r = apply(operation, GUARD_CHMOD, set_mode, wish);
        }
        if (r == 0 && wish->which & FUSE_SET_ATTR_SIZE) {
                op->size = (uint64_t)wish->values->st_size;
                r = apply(operation, GUARD_TRUNCATE, set_size, wish);
        }
        if (r == 0 && wish->which & (SET_OWNER | SET_TIMES))
                r = apply(operation, GUARD_TOUCH, set_owner_and_times, wish);
        return r;
}

static bool is_wake_up(const Wish *wish) {
        return (wish->which & ~FUSE_SET_ATTR_CTIME) == FUSE_SET_ATTR_MTIME &&
               wish->values->st_mtim.tv_sec == GUARD_WAKE_SECONDS &&
               wish->values->st_mtim.tv_nsec == GUARD_WAKE_NANOSECONDS;
}

/* The answer gives the guest fresh attributes, or has it look up a file that was replaced. */
static int wake_up(Operation *operation) {
        if (operation->op.entry.hidden || operation->op.entry.unlinked) {
                operation->stale = operation->node;
                return -ESTALE;
        }
        operation->node->waking = true;
        return 0;
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *values, int which, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_TOUCH);
        Wish wish = { values, which };
        Handle *handle = S_ISREG(fs_node(operation.fs, id)->status.st_mode) ? fs_handle(info) : NULL;
        int r = place_node(&operation, id, handle);
        if (operation.handle && (handle || operation.handle->file.substituted))
                operation.op.file = &operation.handle->file;
        if (r == 0)
                r = is_wake_up(&wish) ? wake_up(&operation) : apply_all(&operation, &wish);
        if (r == 0)
                answer_attributes(&operation, false);
        else
                operation_answer(&operation, r);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id) {
        const Fs *fs = fuse_req_userdata(request);
        struct statvfs space;
        if (fstatvfs(fs->guard->root, &space) < 0)
                fuse_reply_err(request, errno);
        else
                fuse_reply_statfs(request, &space);
}

void attributes_register(struct fuse_lowlevel_ops *handlers) {
        handlers->getattr = on_getattr;
        handlers->setattr = on_setattr;
        handlers->statfs = on_statfs;
}
