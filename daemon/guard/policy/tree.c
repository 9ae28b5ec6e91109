/* How the policy reads and writes the real folder. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/guard/journal/journal.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/io.h"
#include "proto/limits.h"

/* Without printf, since every change calls this for each folder on its path. */
char *tree_join(const char *folder, const char *name) {
        char *path = must(malloc(strlen(folder) + strlen(name) + 2));
        stpcpy(stpcpy(stpcpy(path, folder), folder[0] && name[0] ? "/" : ""), name);
        return path;
}

char *tree_parent(const char *path) {
        const char *slash = strrchr(path, '/');
        return must(strndup(path, slash ? (size_t)(slash - path) : 0));
}

const char *tree_name(const char *path) {
        const char *slash = strrchr(path, '/');
        return slash ? slash + 1 : path;
}

const char *tree_below(const char *path, const char *folder) {
        size_t length = strlen(folder);
        if (length == 0)
                return path;
        if (strncasecmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
                return NULL;
        return path + length + (path[length] == '/');
}

bool tree_stat(const Guard *guard, const char *path, struct stat *status) {
        if (fstatat(guard->root, path[0] ? path : ".", status, AT_SYMLINK_NOFOLLOW) == 0)
                return true;
        *status = (struct stat){ 0 };
        return false;
}

void content_clear(Content *content) {
        free(content->data);
        *content = (Content){ 0 };
}

Content content_copy(const Content *content) {
        Content copy = { .mode = content->mode, .data = xcalloc(content->size + 1, 1), .size = content->size };
        if (content->size)
                memcpy(copy.data, content->data, content->size);
        return copy;
}

bool content_has_same_data(const Content *a, const Content *b) {
        return (a->mode & S_IFMT) == (b->mode & S_IFMT) && a->size == b->size &&
               (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

bool content_equals(const Content *a, const Content *b) {
        return a->mode == b->mode && content_has_same_data(a, b);
}

int content_read_fd(int fd, Content *content) {
        struct stat status;
        if (fstat(fd, &status) < 0)
                return -errno;
        if (!S_ISREG(status.st_mode))
                return -EINVAL;
        if (status.st_size > LIMIT_PROTECTED_BYTES)
                return -EFBIG;

        scoped_free char *data = xcalloc((size_t)status.st_size + 1, 1);
        ssize_t size = pread(fd, data, (size_t)status.st_size + 1, 0);
        if (size != status.st_size)
                return size < 0 ? -errno : -EAGAIN;
        *content = (Content){ .mode = status.st_mode & (S_IFMT | 0777), .data = ptr_move(&data), .size = (size_t)size };
        return 0;
}

int content_read(const Guard *guard, const char *path, Content *content) {
        scoped_free char *folder = tree_parent(path);
        scoped_fd parent = guard_open(guard, folder, O_PATH | O_DIRECTORY, 0);
        if (parent < 0)
                return parent == -ENOENT ? 0 : parent;

        char text[LIMIT_PATH_BYTES + 1];
        ssize_t length = readlinkat(parent, tree_name(path), text, sizeof(text) - 1);
        if (length >= 0) {
                *content = content_copy(&(Content){ .mode = S_IFLNK | 0777, .data = text, .size = (size_t)length });
                return 0;
        }
        scoped_fd fd = openat(parent, tree_name(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0)
                return errno == ENOENT ? 0 : -errno;
        return content_read_fd(fd, content);
}

static int fill(int fd, const Content *content) {
        int r = write_all(fd, content->data, content->size);
        return r < 0 ? r : fchmod(fd, content->mode & 0777) < 0 ? -errno : 0;
}

static int make(int parent, const char *name, const Content *content) {
        if (S_ISLNK(content->mode))
                return symlinkat(content->data, parent, name) < 0 ? -errno : 0;
        scoped_fd fd = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        return fd < 0 ? -errno : fill(fd, content);
}

static int replace(int parent, const char *name, const Content *content) {
        char digits[17];
        random_hex(digits, sizeof(digits));
        scoped_free char *draft = xasprintf(".sbx-%s", digits);
        int r = make(parent, draft, content);
        if (r == 0 && renameat(parent, draft, parent, name) < 0)
                r = -errno;
        if (r < 0)
                unlinkat(parent, draft, 0);
        return r;
}

int content_write(Guard *guard, const char *path, const Content *content) {
        scoped_free char *folder = tree_parent(path);
        scoped_fd parent = guard_open(guard, folder, O_PATH | O_DIRECTORY, 0);
        if (parent < 0)
                return parent;

        struct stat status;
        bool existed = tree_stat(guard, path, &status);
        int r = 0;
        if (content->mode)
                r = replace(parent, tree_name(path), content);
        else if (unlinkat(parent, tree_name(path), 0) < 0)
                r = -errno;
        if (r == 0)
                journal_note_write(guard->journal, path, existed, content->mode != 0);
        return r;
}

int content_rewrite(Guard *guard, const char *path, const Content *content) {
        /* Emptied first: the end of the old text could mean something else after the new. */
        scoped_fd fd = guard_open(guard, path, O_WRONLY | O_TRUNC | O_NONBLOCK | O_NOCTTY, 0);
        if (fd < 0)
                return fd;
        journal_note_write(guard->journal, path, true, true);
        return fill(fd, content);
}

typedef struct Walk {
        TreeVisit *visit;
        void *userdata;
        size_t budget;
        int missed; /* why a folder was left out */
} Walk;

DEFINE_SCOPED(DIR, closedir);

static int walk_folder(Walk *walk, int parent, const char *name, const char *path, unsigned depth) {
        int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        scoped(closedir) DIR *folder = fd < 0 ? NULL : must(fdopendir(fd));
        if (!folder || depth > LIMIT_MOVED_DEPTH) {
                walk->missed = folder ? -E2BIG : errno == ENOENT ? walk->missed : -errno;
                return 0;
        }
        for (;;) {
                errno = 0;
                const struct dirent *entry = readdir(folder);
                if (!entry)
                        return -errno;
                if (streq(entry->d_name, ".") || streq(entry->d_name, ".."))
                        continue;
                if (walk->budget-- == 0)
                        return -E2BIG;

                unsigned char type = entry->d_type;
                struct stat status;
                if (type == DT_UNKNOWN && fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
                        type = IFTODT(status.st_mode);
                scoped_free char *child = tree_join(path, entry->d_name);
                int r = walk->visit(walk->userdata, fd, child, type);
                if (r == 0 && type == DT_DIR)
                        r = walk_folder(walk, fd, entry->d_name, child, depth + 1);
                if (r < 0)
                        return r;
        }
}

int tree_walk(const Guard *guard, const char *folder, size_t budget, TreeVisit *visit, void *userdata) {
        scoped_fd top = guard_open(guard, folder, O_PATH | O_DIRECTORY, 0);
        if (top < 0)
                return top;
        Walk walk = { .visit = visit, .userdata = userdata, .budget = budget };
        int r = walk_folder(&walk, top, ".", folder, 0);
        return r < 0 ? r : walk.missed;
}
