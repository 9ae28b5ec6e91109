/* The requests on open files. The guest has a page cache and so has the real file, so the mount between them keeps
 * none: each read and write comes here, and is judged by where the file is at that moment. */
#include <fcntl.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"
#include "proto/guard.h"

#define KEPT_FLAGS (O_ACCMODE | O_APPEND | O_SYNC | O_DSYNC)

typedef struct Transfer {
        const char *data;
        off_t offset;
        int mode; /* of fallocate() */
        size_t done;
} Transfer;

static Handle *handle_new(Operation *operation, int flags) {
        Handle *handle = xnew(Handle);
        handle->file = (GuardFile){ .fd = -1, .flags = flags };
        operation->op.file = &handle->file;
        operation->op.flags = flags;
        return handle;
}

static void handle_free(Handle *handle) {
        fd_close(&handle->file.fd);
        free(handle->path);
        free(handle);
}

static void handle_attach(Handle *handle, const Operation *operation, Node *node, struct fuse_file_info *info) {
        handle->node = node;
        handle->path = xstrdup(operation->op.entry.path);
        LIST_INSERT_HEAD(&node->handles, handle, link);
        info->fh = (uintptr_t)handle;
        info->direct_io = 1;
        info->noflush = !handle->file.wants_flush;
}

/* Tells the hooks that a file is being closed. That cannot fail, even if the file is nowhere to be found. */
static void announce_release(Operation *operation, Handle *handle) {
        GuardOp *op = &operation->op;
        *op = (GuardOp){ .kind = GUARD_RELEASE, .entry = op->entry, .target.parent = -1, .file = &handle->file };
        policy_after(operation->fs->guard, op);
        journal_after(operation->fs->guard, op);
}

static int open_existing(Operation *operation, void *unused) {
        GuardFile *file = operation->op.file;
        int flags = file->flags & KEPT_FLAGS;
        /* Truncation waits until it is certain which file was opened. */
        if (file->flags & O_TRUNC && (flags & O_ACCMODE) == O_RDONLY)
                flags |= O_RDWR;
        scoped_fd fd = entry_open(operation, flags);
        if (fd < 0)
                return fd;
        if (file->flags & O_TRUNC && ftruncate(fd, 0) < 0)
                return -errno;
        file->fd = fd_move(&fd);
        return 0;
}

/* The second half of a wake-up gets no file at all. */
static bool answer_waking(fuse_req_t request, Node *node, struct fuse_file_info *info) {
        if (!node->waking || (info->flags & (GUARD_WAKE_FLAGS | O_ACCMODE | O_TRUNC)) != GUARD_WAKE_FLAGS)
                return false;
        node->waking = false;
        info->fh = 0;
        info->direct_io = info->noflush = 1;
        fuse_reply_open(request, info);
        return true;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_OPEN);
        if (answer_waking(request, fs_node(operation.fs, id), info))
                return;

        Handle *handle = handle_new(&operation, info->flags);
        operation.op.changes = (info->flags & O_ACCMODE) != O_RDONLY || info->flags & O_TRUNC;
        int r = place_node(&operation, id, NULL);
        /* Where a substitute stands, the name may be any file's, or none's. */
        if (r == 0 && node_substitute(operation.node) && operation.node != operation.fs->single &&
            !node_is(operation.node, &operation.op.entry))
                r = -EACCES;
        if (r == 0)
                r = operation_run(&operation, open_existing, NULL);
        if (r == 0) {
                handle_attach(handle, &operation, operation.node, info);
                fuse_reply_open(request, info);
        } else {
                handle_free(handle);
                operation_answer(&operation, r);
        }
}

static int open_new(Operation *operation, void *unused) {
        GuardOp *op = &operation->op;
        op->file->fd = openat(op->entry.parent, op->entry.name, (op->flags & KEPT_FLAGS) | O_CREAT | O_EXCL | O_CLOEXEC,
                              op->mode);
        return op->file->fd < 0 ? -errno : 0;
}

static void on_create(fuse_req_t request, fuse_ino_t folder, const char *name, mode_t mode,
                      struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_CREATE);
        Handle *handle = handle_new(&operation, info->flags);
        operation.op.mode = mode_without_set_id(mode & ALLPERMS, false);
        int r = place_name(&operation, folder, name);
        if (r == 0)
                r = operation_run(&operation, open_new, NULL);

        struct fuse_entry_param reply;
        if (r == 0) {
                operation.op.now.status.st_nlink = 1; /* a substitute has none */
                r = operation.op.now.exists
                            ? fs_introduce(operation.fs, operation.place.folder, &operation.op.now, &reply)
                            : -EIO;
                if (r < 0)
                        announce_release(&operation, handle);
        }
        if (r == 0) {
                handle_attach(handle, &operation, fs_node(operation.fs, reply.ino), info);
                if (handle->file.substituted)
                        reply.entry_timeout = 0; /* the name goes with it */
                fuse_reply_create(request, &reply, info);
        } else {
                handle_free(handle);
                /* The kernel found no such name a moment ago. This has it look again, and open what is there. */
                operation_answer(&operation, r == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : r);
        }
}

static int run_on_file(Operation *operation, fuse_ino_t id, const struct fuse_file_info *info, Action *action,
                       void *argument) {
        Handle *handle = fs_handle(info);
        if (!handle)
                return -EBADF;
        operation->op.file = &handle->file;
        int r = place_node(operation, id, handle);
        return r < 0 ? r : operation_run(operation, action, argument);
}

/* The host may have written a secret into a file of the guest's since that was judged. */
static bool has_become_hidden(const Operation *operation) {
        const GuardOp *op = &operation->op;
        GuardEntry now = op->entry;
        if (op->file->substituted)
                return false;
        if (entry_stat_fd(&now, op->file->fd) < 0)
                return true;
        const struct stat *a = &op->entry.status, *b = &now.status;
        return (a->st_size != b->st_size || a->st_mtim.tv_sec != b->st_mtim.tv_sec ||
                a->st_mtim.tv_nsec != b->st_mtim.tv_nsec) &&
               policy_hides(operation->fs->guard, &now);
}

static int read_data(Operation *operation, void *argument) {
        Transfer *transfer = argument;
        ssize_t size = pread(operation->op.file->fd, operation->fs->output, operation->op.size, transfer->offset);
        transfer->done = (size_t)size;
        return size < 0 ? -errno : has_become_hidden(operation) ? -ENOENT : 0;
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_READ);
        Transfer transfer = { .offset = offset };
        operation.op.size = MIN(size, TRANSFER_BYTES);
        int r = run_on_file(&operation, id, info, read_data, &transfer);
        if (r == 0)
                fuse_reply_buf(request, operation.fs->output, transfer.done);
        else
                operation_answer(&operation, r);
}

static int write_data(Operation *operation, void *argument) {
        Transfer *transfer = argument;
        ssize_t size = pwrite(operation->op.file->fd, transfer->data, operation->op.size, transfer->offset);
        transfer->done = (size_t)size;
        return size < 0 ? -errno : 0;
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_WRITE);
        Transfer transfer = { .data = data, .offset = offset, .done = size };
        operation.op.size = size;
        operation.op.offset = (uint64_t)offset;
        int r = run_on_file(&operation, id, info, write_data, &transfer);
        if (r == 0)
                fuse_reply_write(request, transfer.done);
        else
                operation_answer(&operation, r);
}

static int allocate(Operation *operation, void *argument) {
        const Transfer *transfer = argument;
        return fallocate(operation->op.file->fd, transfer->mode, transfer->offset, (off_t)operation->op.size) < 0
                       ? -errno
                       : 0;
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t size,
                         struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_WRITE);
        operation.op.size = (uint64_t)size;
        operation.op.offset = (uint64_t)offset;
        operation_answer(&operation,
                         run_on_file(&operation, id, info, allocate, &(Transfer){ .offset = offset, .mode = mode }));
}

/* Kernels before 5.16 send this whether it is wanted or not. */
static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_FLUSH);
        const Handle *handle = fs_handle(info);
        operation_answer(&operation,
                         handle && handle->file.wants_flush ? run_on_file(&operation, id, info, NULL, NULL) : 0);
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_RELEASE);
        Fs *fs = operation.fs;
        Handle *handle = fs_handle(info);
        if (handle) {
                if (!handle->file.substituted || place_node(&operation, id, handle) < 0)
                        operation.op.entry = (GuardEntry){
                                .parent = -1, .name = handle->path, .path = handle->path, .unlinked = true
                        };
                announce_release(&operation, handle);
                if (handle->file.substituted) {
                        /* A guest that has cached the name of a new one goes on asking this node for the size. */
                        if (!node_is(handle->node, &operation.op.entry))
                                handle->node->status.st_size = lseek(handle->file.fd, 0, SEEK_END);
                        fuse_lowlevel_notify_inval_inode(fs->session, id, -1, 0);
                }

                LIST_REMOVE(handle, link);
                nodes_collect(&fs->nodes, handle->node);
                handle_free(handle);
        }
        fuse_reply_err(request, 0);
}

static int descriptor_of(const struct fuse_file_info *info) {
        return info->fh ? fs_handle(info)->file.fd : -1;
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int only_data, struct fuse_file_info *info) {
        int fd = descriptor_of(info);
        fuse_reply_err(request, (only_data ? fdatasync(fd) : fsync(fd)) < 0 ? errno : 0);
}

static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence, struct fuse_file_info *info) {
        off_t found = lseek(descriptor_of(info), offset, whence);
        if (found < 0)
                fuse_reply_err(request, errno);
        else
                fuse_reply_lseek(request, found);
}

void files_register(struct fuse_lowlevel_ops *handlers) {
        handlers->open = on_open;
        handlers->create = on_create;
        handlers->read = on_read;
        handlers->write = on_write;
        handlers->fallocate = on_fallocate;
        handlers->flush = on_flush;
        handlers->release = on_release;
        handlers->fsync = on_fsync;
        handlers->lseek = on_lseek;
}
