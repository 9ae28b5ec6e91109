#include "client/catalogue/untrusted.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/path.h"
#include "proto/portable.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int open_entry(int folder, const char *name, bool last) {
        struct stat status;
        if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
                return -ELOOP;
        int fd = openat(folder, name, O_NOFOLLOW | O_CLOEXEC | (last ? O_RDONLY | O_NONBLOCK | O_NOCTTY : O_WALK));
        return fd < 0 ? -errno : fd;
}

static int open_below(const char *folder, const char *path) {
        scoped_fd fd = open(folder, O_WALK | O_CLOEXEC);
        if (fd < 0)
                return -errno;

        scoped_free char *names = xstrdup(path + strspn(path, "/"));
        for (char *rest = names; rest && fd >= 0;) {
                const char *name = strsep(&rest, "/");
                scoped_fd parent = fd_move(&fd);
                fd = open_entry(parent, name, !rest);
        }
        return fd_move(&fd);
}

int untrusted_read(const char *folder, const char *path, size_t max, char **text, size_t *size, Error *error) {
        scoped_free char *whole = path_absolute(folder, path);
        scoped_fd fd = open_below(folder, path);
        struct stat status;
        if (fd == -ELOOP)
                return error_set(error, EINVAL, "Put the file itself there, or name it by its real path.",
                                 "%s is reached through a symlink, which a sandbox could have made", whole);
        if (fd < 0)
                return error_system(error, fd, "cannot open %s", whole);
        if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
                return error_set(error, EINVAL, NULL, "%s is not a regular file", whole);

        scoped_free char *data = xcalloc(max + 2, 1);
        size_t used = 0;
        for (ssize_t n; (n = read(fd, data + used, max + 1 - used)) != 0; used += (size_t)n)
                if (n < 0)
                        return error_system(error, errno, "cannot read %s", whole);
        if (used > max)
                return error_set(error, EMSGSIZE, NULL, "%s is larger than %zu bytes", whole, max);

        *text = ptr_move(&data);
        if (size)
                *size = used;
        return 0;
}

bool untrusted_exists(const char *folder, const char *name) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        struct stat status;
        return lstat(path, &status) == 0;
}

void text_make_unix(char *text) {
        const char *from = text + (starts_with(text, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
        for (; *from; from++)
                if (from[0] != '\r' || from[1] != '\n')
                        *text++ = *from;
        *text = '\0';
}
