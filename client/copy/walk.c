/* Each folder is opened through its parent's descriptor, since somebody may be changing the tree meanwhile. */
#include "client/copy/walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "proto/limits.h"

typedef struct Walk {
        WalkVisit *visit;
        void *userdata;
        size_t count;
} Walk;

DEFINE_SCOPED(DIR, closedir);

/* Takes over `fd`, which is negative if the folder could not be opened. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int walk_folder(Walk *state, int fd, const char *prefix, unsigned depth, Error *error) {
        scoped(closedir) DIR *folder = fd < 0 ? NULL : fdopendir(fd);
        if (!folder) {
                fd_close(&fd);
                return error_system(error, errno, "cannot open the folder ./%s", prefix);
        }
        if (depth > LIMIT_COPY_DEPTH)
                return error_set(error, E2BIG, NULL, "more than %d folders are nested at %s", LIMIT_COPY_DEPTH, prefix);

        for (const struct dirent *found; (errno = 0, found = readdir(folder));) {
                if (streq(found->d_name, ".") || streq(found->d_name, ".."))
                        continue;
                if (++state->count > LIMIT_COPY_ENTRIES)
                        return error_set(error, E2BIG, NULL, "it has more than %d files", LIMIT_COPY_ENTRIES);

                scoped_free char *path = xasprintf("%s%s", prefix, found->d_name);
                WalkEntry entry = { fd, found->d_name, path };
                if (fstatat(fd, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0) {
                        if (errno == ENOENT)
                                continue;
                        return error_system(error, errno, "cannot look at %s", path);
                }

                int r = state->visit(&entry, state->userdata, error);
                if (r == 0 && S_ISDIR(entry.status.st_mode)) {
                        scoped_free char *inside = xasprintf("%s/", path);
                        r = walk_folder(state, openat(fd, entry.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                                        inside, depth + 1, error);
                }
                if (r < 0)
                        return r;
        }
        return errno ? error_system(error, errno, "cannot read the folder ./%s", prefix) : 0;
}

int walk_at(int folder, const char *top, WalkVisit *visit, void *userdata, Error *error) {
        int fd = openat(folder, top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        return walk_folder(&(Walk){ visit, userdata }, fd, "", 0, error);
}

int walk(const char *top, WalkVisit *visit, void *userdata, Error *error) {
        return walk_at(AT_FDCWD, top, visit, userdata, error);
}
