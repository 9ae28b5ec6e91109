/* Finds where a request points. Every time, a path is built from the inode table and opened from the root without
 * following a symlink, and what is found is compared with what was meant. So the path that the hooks judge is where
 * the file really is, whatever the host has moved meanwhile, and no descriptor is kept that could be moved away. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "daemon/guard/fs/private.h"

#define DELETED " (deleted)"

int guard_open(const Guard *guard, const char *path, int flags, mode_t mode) {
        struct open_how how = {
                .flags = (unsigned)flags | O_CLOEXEC,
                .mode = flags & O_CREAT ? mode : 0,
                .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
        };
        int fd = (int)syscall(SYS_openat2, guard->root, *path ? path : ".", &how, sizeof(how));
        return fd < 0 ? -errno : fd;
}

FdPath fd_path(int fd) {
        FdPath path;
        snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
        return path;
}

static struct timespec time_from(struct statx_timestamp time) {
        return (struct timespec){ time.tv_sec, time.tv_nsec };
}

static int entry_stat_at(GuardEntry *entry, int fd, const char *name, int flags) {
        struct statx found;
        entry->exists = statx(fd, name, flags | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS | STATX_BTIME,
                              &found) == 0;
        if (!entry->exists)
                return -errno;
        entry->status = (struct stat){
                .st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
                .st_ino = found.stx_ino,
                .st_mode = found.stx_mode,
                .st_nlink = found.stx_nlink,
                .st_uid = found.stx_uid,
                .st_gid = found.stx_gid,
                .st_rdev = makedev(found.stx_rdev_major, found.stx_rdev_minor),
                .st_size = (off_t)found.stx_size,
                .st_blksize = found.stx_blksize,
                .st_blocks = (blkcnt_t)found.stx_blocks,
                .st_atim = time_from(found.stx_atime),
                .st_mtim = time_from(found.stx_mtime),
                .st_ctim = time_from(found.stx_ctime),
        };
        entry->born = found.stx_mask & STATX_BTIME ? time_from(found.stx_btime) : (struct timespec){ 0 };
        return 0;
}

int guard_entry_stat(GuardEntry *entry) {
        int r = entry_stat_at(entry, entry->parent, entry->name, 0);
        return r == -ENOENT ? 0 : r;
}

int entry_stat_fd(GuardEntry *entry, int fd) {
        return entry_stat_at(entry, fd, "", AT_EMPTY_PATH);
}

void entry_judge(Guard *guard, GuardEntry *entry) {
        /* In a single-file share all else is simply not there. */
        if (guard->only && *entry->path && (!streq(entry->path, guard->only) || !S_ISREG(entry->status.st_mode)))
                entry->exists = false;
        entry->hidden = entry->exists && *entry->path && policy_hides(guard, entry);
}

static bool is_node(const Fs *fs, const Node *node, const GuardEntry *entry) {
        return node == fs->single ? entry->exists && S_ISREG(entry->status.st_mode) : node_is(node, entry);
}

static void entry_name(Place *place, GuardEntry *entry) {
        const char *slash = strrchr(place->path, '/');
        *entry = (GuardEntry){ .parent = -1, .path = place->path, .name = slash ? slash + 1 : place->path };
        if (!*entry->name)
                entry->name = ".";
}

/* Opens the folder that holds place->path. */
static int open_parent(const Guard *guard, Place *place, GuardEntry *entry) {
        fd_close(&place->fd);
        entry_name(place, entry);
        char *slash = strrchr(place->path, '/');
        if (!slash) {
                entry->parent = guard->root;
                return 0;
        }
        *slash = '\0';
        int fd = guard_open(guard, place->path, O_PATH | O_DIRECTORY, 0);
        *slash = '/';
        if (fd < 0)
                return fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP ? -ESTALE : fd;
        entry->parent = place->fd = fd;
        return 0;
}

static int look(const Guard *guard, Place *place, GuardEntry *entry) {
        int r = open_parent(guard, place, entry);
        return r < 0 ? r : guard_entry_stat(entry);
}

int place_path(Guard *guard, const char *path, Place *place, GuardEntry *entry) {
        snprintf(place->path, sizeof(place->path), "%s", path);
        int r = look(guard, place, entry);
        if (r == 0)
                entry_judge(guard, entry);
        return r;
}

static int check_folder(const Fs *fs, const Place *place) {
        if (place->folder == fs->nodes.root)
                return 0;
        GuardEntry found;
        int r = entry_stat_fd(&found, place->fd);
        return r < 0 || node_is(place->folder, &found) ? r : -ESTALE;
}

static int place_in(Operation *operation, fuse_ino_t folder, const char *name, Place *place, GuardEntry *entry) {
        Fs *fs = operation->fs;
        if (!*name || strchr(name, '/') || streq(name, ".") || streq(name, ".."))
                return -EINVAL;
        place->folder = fs_node(fs, folder);
        if (place->folder->gone)
                return -ENOENT;

        int r = nodes_path(&fs->nodes, place->folder, name, place->path);
        if (r == 0)
                r = open_parent(fs->guard, place, entry);
        if (r == 0)
                r = check_folder(fs, place);
        if (r == -ESTALE)
                operation->stale = place->folder;
        if (r == 0 && (!fs->guard->only || streq(name, fs->guard->only)))
                r = guard_entry_stat(entry);
        if (r == 0)
                entry_judge(fs->guard, entry);
        return r;
}

int place_name(Operation *operation, fuse_ino_t folder, const char *name) {
        return place_in(operation, folder, name, &operation->place, &operation->op.entry);
}

int place_target(Operation *operation, fuse_ino_t folder, const char *name) {
        return place_in(operation, folder, name, &operation->target_place, &operation->op.target);
}

Handle *node_substitute(const Node *node) {
        Handle *handle;
        LIST_FOREACH(handle, &node->handles, link)
                if (handle->file.substituted)
                        return handle;
        return NULL;
}

static int find_by_name(Operation *operation, bool any_file) {
        Fs *fs = operation->fs;
        GuardEntry *entry = &operation->op.entry;
        Place *place = &operation->place;
        if (operation->node == fs->nodes.root) {
                place->path[0] = '\0';
                open_parent(fs->guard, place, entry);
                return entry_stat_fd(entry, fs->guard->root);
        }

        int failure = -ESTALE;
        const Name *name;
        LIST_FOREACH(name, &operation->node->names, link) {
                int r = nodes_path(&fs->nodes, name->folder, name->text, place->path);
                if (r == 0)
                        r = look(fs->guard, place, entry);
                if (r == 0 && (any_file || is_node(fs, operation->node, entry)))
                        return 0;
                if (r < 0 && r != -ESTALE)
                        failure = r;
        }
        return failure;
}

static int stand_unlinked(Operation *operation) {
        GuardEntry *entry = &operation->op.entry;
        entry_name(&operation->place, entry);
        entry->unlinked = true;
        return entry_stat_fd(entry, operation->handle->file.fd);
}

/* The kernel knows where an open file has gone, or where it was when it was deleted. */
static int find_by_handle(Operation *operation) {
        const Guard *guard = operation->fs->guard;
        Place *place = &operation->place;
        if (operation->handle->file.substituted) {
                snprintf(place->path, sizeof(place->path), "%s", operation->handle->path);
                return stand_unlinked(operation);
        }

        char link[PATH_SIZE] = "";
        size_t prefix = strlen(guard->root_path);
        ssize_t length = readlink(fd_path(operation->handle->file.fd).text, link, sizeof(link));
        if (length < 0 || length == sizeof(link) || !starts_with(link, guard->root_path) || link[prefix] != '/')
                return -ESTALE;
        snprintf(place->path, sizeof(place->path), "%s", link + prefix + 1);

        int r = look(guard, place, &operation->op.entry);
        if (r == 0 && node_is(operation->node, &operation->op.entry))
                return 0;
        if (ends_with(place->path, DELETED))
                place->path[strlen(place->path) - strlen(DELETED)] = '\0';
        return stand_unlinked(operation);
}

int place_node(Operation *operation, fuse_ino_t id, Handle *handle) {
        Fs *fs = operation->fs;
        Node *node = operation->node = fs_node(fs, id);
        operation->handle = handle ? handle : node_substitute(node);

        int r = find_by_name(operation, operation->handle && operation->handle->file.substituted);
        if (r < 0 && !LIST_EMPTY(&node->handles) && (handle || node != fs->single)) {
                if (!operation->handle)
                        operation->handle = LIST_FIRST(&node->handles);
                r = find_by_handle(operation);
        }
        if (r == -ESTALE && node == fs->single)
                return -ENOENT;
        if (r == -ESTALE)
                operation->stale = node;
        if (r < 0)
                return r;

        GuardEntry *entry = &operation->op.entry;
        entry_judge(fs->guard, entry);
        if (!entry->hidden && is_node(fs, node, entry))
                node->status = entry->status;
        return 0;
}

int entry_open(Operation *operation, int flags) {
        const GuardEntry *entry = &operation->op.entry;
        if (!(flags & O_PATH))
                flags |= O_NONBLOCK | O_NOCTTY; /* in case the name has just become a FIFO's */
        scoped_fd fd = entry->unlinked ? open(fd_path(operation->handle->file.fd).text, flags | O_CLOEXEC)
                                       : openat(entry->parent, entry->name, flags | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 && errno != ENOENT && errno != ELOOP)
                return -errno;

        GuardEntry found = { 0 };
        if (fd >= 0 && entry_stat_fd(&found, fd) == 0 && found.status.st_ino == entry->status.st_ino &&
            found.status.st_dev == entry->status.st_dev && found.born.tv_nsec == entry->born.tv_nsec &&
            !((found.status.st_mode ^ entry->status.st_mode) & S_IFMT))
                return fd_move(&fd);
        operation->stale = operation->node;
        return -ESTALE;
}
