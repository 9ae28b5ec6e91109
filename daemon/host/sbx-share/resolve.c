/* Walks a path one name at a time, as its owner, to learn where it leads and through which symlinks. */
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "daemon/host/sbx-share/sbx-share.h"
#include "proto/text.h"

#define LINKS_MAX 40 /* as in the kernel */
#define PIN_FLAGS (O_PATH | O_NOFOLLOW | O_CLOEXEC)

typedef struct Walk {
        const char *path;
        bool follow;
        int here;
        char *rest; /* what is still to be walked */
        json_t *links;
        int file; /* if it has ended at one, in `here` */
        char *file_name;
} Walk;

static void walk_clear(Walk *walk) {
        fd_close(&walk->here);
        fd_close(&walk->file);
        free(walk->file_name);
        free(walk->rest);
        json_decref(walk->links);
}

static int walk_error(const Walk *walk, int code, Error *error) {
        switch (code) {
        case ENOENT:
                return error_set(error, ENOENT, "Check the path.", "%s does not exist", walk->path);
        case ENOTDIR:
                return error_set(error, ENOTDIR, "Only folders and regular files can be shared.",
                                 "%s is not a folder or a regular file", walk->path);
        case EACCES:
        case EPERM:
                return error_set(error, EACCES, "A sandbox can reach only what its owner can.",
                                 "you do not have permission to read %s", walk->path);
        default:
                return error_system(error, code, "cannot open %s", walk->path);
        }
}

static char *read_link(int folder, const char *name) {
        char target[PATH_MAX];
        ssize_t size = readlinkat(folder, name, target, sizeof(target));
        if (size == sizeof(target))
                errno = ENAMETOOLONG;
        return size < 0 || size == sizeof(target) ? NULL : must(strndup(target, (size_t)size));
}

/* The kernel's own name for a descriptor. */
static char *place_of(int fd) {
        scoped_free char *entry = xasprintf("/proc/self/fd/%d", fd);
        return read_link(AT_FDCWD, entry);
}

/* For a name that is no folder. */
static int walk_link(Walk *walk, const char *name, Error *error) {
        struct stat status;
        struct statfs file_system;
        scoped_fd link = openat(walk->here, name, PIN_FLAGS);
        if (link < 0 || fstat(link, &status) < 0 || fstatfs(link, &file_system) < 0)
                return walk_error(walk, errno, error);
        if (S_ISREG(status.st_mode) && !*walk->rest) {
                walk->file = fd_move(&link);
                walk->file_name = xstrdup(name);
                return 0;
        }
        if (!S_ISLNK(status.st_mode))
                return walk_error(walk, ENOTDIR, error);

        scoped_free char *place = place_of(link), *target = read_link(link, "");
        if (!place || !target)
                return walk_error(walk, errno, error);
        if (!walk->follow)
                return error_set(error, ELOOP, "Revoke the folder, and grant the one that you mean.",
                                 "%s is now a symlink, which is not followed", place);
        if (file_system.f_type == PROC_SUPER_MAGIC)
                return error_set(error, ELOOP, "Give the folder's own path.",
                                 "%s goes through a link in /proc, which is not followed", walk->path);
        if (json_array_size(walk->links) == LINKS_MAX)
                return walk_error(walk, ELOOP, error);

        text_make_utf8(place);
        json_array_append_new(walk->links, json_string(place));
        scoped_free char *after = walk->rest;
        walk->rest = xasprintf("%s/%s", target, after);
        return 0;
}

/* Takes the next name off what is left. A slash at the start is the name of the root. */
static char *walk_next(Walk *walk) {
        size_t length = walk->rest[0] == '/' ? 1 : strcspn(walk->rest, "/");
        char *name = must(strndup(walk->rest, length));
        const char *after = walk->rest + length + strspn(walk->rest + length, "/");
        memmove(walk->rest, after, strlen(after) + 1);
        return name;
}

static int walk_all(Walk *walk, Error *error) {
        while (*walk->rest) {
                scoped_free char *name = walk_next(walk);
                int next = openat(walk->here, name, PIN_FLAGS | O_DIRECTORY);
                if (next >= 0) {
                        fd_close(&walk->here);
                        walk->here = next;
                        continue;
                }
                int r = errno == ENOTDIR ? walk_link(walk, name, error) : walk_error(walk, errno, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int walk_end(const Walk *walk) {
        return walk->file >= 0 ? walk->file : walk->here;
}

static bool may(const Walk *walk, int mode) {
        return faccessat(walk->here, walk->file_name ? walk->file_name : ".", mode, AT_EACCESS) == 0;
}

/* Checks that the kernel's own walk ends at the pinned folder or file too. */
static int walk_confirm(const Walk *walk, const char *path, uint64_t restrictions, Error *error) {
        struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = restrictions };
        scoped_fd fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
        struct stat pinned, found;
        if (fd < 0 || fstat(fd, &found) < 0 || fstat(walk_end(walk), &pinned) < 0)
                return walk_error(walk, errno, error);
        if (pinned.st_dev != found.st_dev || pinned.st_ino != found.st_ino)
                return error_set(error, EBUSY, "Try again.", "%s changed while it was being opened", walk->path);
        return 0;
}

static json_t *resolved_home(const char *home) {
        if (!home || home[0] != '/')
                return json_null();
        scoped_free char *resolved = realpath(home, NULL);
        if (!resolved)
                resolved = xstrdup(home);
        text_make_utf8(resolved);
        return json_string(resolved);
}

static int answer(const Walk *walk, const char *home, Error *error) {
        scoped_free char *path = place_of(walk_end(walk));
        if (!path || !may(walk, walk->file_name ? R_OK : R_OK | X_OK))
                return walk_error(walk, errno, error);
        if (!text_is_utf8(path))
                return error_set(error, EINVAL, "Rename that folder.", "%s leads to a path that is not UTF-8",
                                 walk->path);

        /* The first applies fs.protected_symlinks. The second shows that the name is still the folder's. */
        int r = walk_confirm(walk, walk->path, RESOLVE_NO_MAGICLINKS, error);
        if (r == 0)
                r = walk_confirm(walk, path, RESOLVE_NO_SYMLINKS, error);
        if (r < 0)
                return r;

        json_auto_t *message = must(json_pack("{s:s, s:O, s:o, s:b, s:s*}", "path", path, "links", walk->links, "home",
                                              resolved_home(home), "can_write", may(walk, W_OK), "file",
                                              walk->file_name ? strrchr(path, '/') + 1 : NULL));
        return order_send(ORDER_FD, message, walk->here, error);
}

int resolve(const Owner *owner, json_t *order, Error *error) {
        const char *path;
        int follow;
        if (json_unpack(order, "{s:s, s:b}", "path", &path, "follow", &follow) < 0 || path[0] != '/')
                return error_set(error, EINVAL, NULL, "the order names no absolute path");

        const struct passwd *account = getpwuid(owner->uid);
        int r = take_owner_groups(owner, error);
        if (r == 0)
                r = take_owner_ids(owner, error);
        if (r == 0)
                r = drop_capabilities(error);
        if (r < 0)
                return r;

        Walk walk = { .path = path,
                      .follow = follow,
                      .here = -1,
                      .file = -1,
                      .rest = xstrdup(path),
                      .links = must(json_array()) };
        r = walk_all(&walk, error);
        if (r == 0)
                r = answer(&walk, account ? account->pw_dir : NULL, error);
        walk_clear(&walk);
        return r;
}
