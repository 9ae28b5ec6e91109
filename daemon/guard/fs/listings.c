/* The requests on open folders. A listing carries each entry's attributes, which had to be read to judge it anyway, and
 * which save virtiofsd a round trip for each. Offsets are the real folder's. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"

#define BATCH_BYTES (8 * KIB)
/* What is listed must still be cached when virtiofsd comes to look it up. */
#define REPLY_BYTES (32 * KIB)

typedef struct Listing {
        Operation *operation;
        int fd;
        size_t room, used;
} Listing;

static int open_folder(Operation *operation, void *argument) {
        int *fd = argument;
        *fd = entry_open(operation, O_RDONLY | O_DIRECTORY);
        return MIN(*fd, 0);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_LIST);
        int fd = -1;
        int r = place_node(&operation, id, NULL);
        if (r == 0)
                r = operation_run(&operation, open_folder, &fd);
        info->fh = (uint64_t)fd;
        if (r == 0)
                fuse_reply_open(request, info);
        else
                operation_answer(&operation, r);
}

/* -ENOENT for what is left out. What cannot be judged is left out too. */
static int describe(const Listing *listing, const struct dirent64 *item, struct fuse_entry_param *reply) {
        const Operation *operation = listing->operation;
        if (streq(item->d_name, ".") || streq(item->d_name, "..")) {
                *reply = (struct fuse_entry_param){ .attr = { .st_ino = item->d_ino, .st_mode = S_IFDIR } };
                return 0;
        }

        const char *folder = operation->op.entry.path;
        char path[PATH_SIZE];
        GuardEntry entry = { .parent = listing->fd, .name = item->d_name, .path = path };
        if (snprintf(path, sizeof(path), "%s%s%s", folder, *folder ? "/" : "", item->d_name) >= (int)sizeof(path))
                return -ENOENT;
        int r = guard_entry_stat(&entry);
        if (r < 0 && r != -EACCES)
                return r;
        entry_judge(operation->fs->guard, &entry);
        if (!entry.exists || entry.hidden)
                return -ENOENT;
        if (fs_introduce(operation->fs, operation->node, &entry, reply) < 0)
                *reply = (struct fuse_entry_param){ .attr = entry.status }; /* its own lookup will say why */
        return 0;
}

/* -ENOBUFS once the reply is full. */
static int add_item(Listing *listing, const struct dirent64 *item) {
        fuse_req_t request = listing->operation->request;
        size_t left = listing->room - listing->used;
        if (fuse_add_direntry_plus(request, NULL, 0, item->d_name, NULL, 0) > left)
                return -ENOBUFS;
        struct fuse_entry_param reply;
        int r = describe(listing, item, &reply);
        if (r == 0)
                listing->used += fuse_add_direntry_plus(request, listing->operation->fs->output + listing->used, left,
                                                        item->d_name, &reply, item->d_off);
        return r == -ENOENT ? 0 : r;
}

static int fill(Listing *listing, off_t offset) {
        if (lseek(listing->fd, offset, SEEK_SET) < 0)
                return -errno;
        for (;;) {
                _Alignas(struct dirent64) char batch[BATCH_BYTES];
                ssize_t size = getdents64(listing->fd, batch, MIN(sizeof(batch), listing->room / 4));
                if (size <= 0)
                        return size < 0 ? -errno : 0;
                for (ssize_t at = 0; at < size;) {
                        const struct dirent64 *item = (const struct dirent64 *)(batch + at);
                        int r = add_item(listing, item);
                        if (r < 0)
                                return r;
                        at += item->d_reclen;
                }
        }
}

static bool was_removed(int fd) {
        struct stat status;
        return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info) {
        OPERATION(operation, request, GUARD_LIST);
        Listing listing = { &operation, .fd = (int)info->fh, .room = MIN(size, REPLY_BYTES) };
        int r = place_node(&operation, id, NULL);
        if (r == 0 && !operation.op.entry.hidden)
                r = fill(&listing, offset);
        if (r == 0 || listing.used > 0 || was_removed(listing.fd))
                fuse_reply_buf(request, operation.fs->output, listing.used);
        else
                operation_answer(&operation, r);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info) {
        close((int)info->fh);
        fuse_reply_err(request, 0);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id, int only_data, struct fuse_file_info *info) {
        fuse_reply_err(request, fsync((int)info->fh) < 0 ? errno : 0);
}

void listings_register(struct fuse_lowlevel_ops *handlers) {
        handlers->opendir = on_opendir;
        handlers->readdirplus = on_readdirplus;
        handlers->releasedir = on_releasedir;
        handlers->fsyncdir = on_fsyncdir;
}
