#include "client/personal/home.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "client/personal/pin.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/units.h"

/* Each must be among the private trees of daemon/core/folder-policy.c. */
static const char *const guarded_trees[] = { ".claude", ".codex", ".config", ".gemini", NULL };

void place_clear(Place *place) {
        if (place->path)
                fd_close(&place->fd);
        free(ptr_move(&place->path));
}

bool home_vouches_for(Home *home, const char *path) {
        scoped_free char *parent = path_absolute(path, "..");
        bool guarded = streq(parent, home->path);
        for (const char *const *name = guarded_trees; *name; name++) {
                scoped_free char *tree = path_absolute(home->path, *name);
                guarded |= path_within(parent, tree);
        }
        return guarded && !home->is_shared(home->context, path);
}

static int place_open(const Place *from, const char *name, Place *place, Error *error) {
        scoped_free char *path = path_absolute(from ? from->path : "/", name);
        scoped_fd fd = pin_open(from ? from->fd : AT_FDCWD, name);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0)
                return error_system(error, errno, "cannot open %s", path);
        *place = (Place){ fd_move(&fd), ptr_move(&path), status };
        return 0;
}

static void place_move(Place *to, Place *from) {
        place_clear(to);
        *to = *from;
        *from = (Place){ 0 };
}

static int walk(Home *home, Place *at, const char *path, unsigned *links, Error *error);

static int follow(Home *home, Place *at, const Place *link, unsigned *links, Error *error) {
        /* What a sandbox makes belongs to its owner. */
        bool by_root = link->status.st_uid == 0 && getuid() != 0;
        if (!by_root && !home_vouches_for(home, link->path))
                return error_set(error, ELOOP, NULL, "the symlink %s is in a folder that a sandbox could write",
                                 link->path);
        if (++*links > LIMIT_PERSONAL_DEPTH)
                return error_set(error, ELOOP, NULL, "it leads through more than %d symlinks", LIMIT_PERSONAL_DEPTH);

        char target[PATH_MAX] = "";
        if (pin_read_link(link->fd, target, sizeof(target) - 1) < 0)
                return error_system(error, errno, "cannot read the symlink %s", link->path);
        return walk(home, at, target, links, error);
}

/* One name at a time and by descriptor, so that nothing can be swapped between a check and its use. */
static int walk(Home *home, Place *at, const char *path, unsigned *links, Error *error) {
        int r = 0;
        while (*path && r == 0) {
                scoped_free char *name = must(strndup(path, MAX(strcspn(path, "/"), 1)));
                path += strlen(name);
                path += strspn(path, "/");

                scoped_place next = { 0 };
                r = place_open(at, name, &next, error);
                if (r == 0 && S_ISLNK(next.status.st_mode))
                        r = follow(home, at, &next, links, error);
                else if (r == 0)
                        place_move(at, &next);
        }
        return r;
}

int home_find(Home *home, const Place *from, const char *path, Place *found, Error *error) {
        scoped_place at = { 0 };
        int r = place_open(from, from ? "." : home->path, &at, error);
        if (r == 0)
                r = walk(home, &at, path, &(unsigned){ 0 }, error);
        if (r == 0)
                place_move(found, &at);
        return r;
}

int place_read(const Place *place, char **text, size_t *size, Error *error) {
        if (!S_ISREG(place->status.st_mode))
                return error_set(error, EINVAL, NULL, "it is not a regular file");
        if (place->status.st_size > LIMIT_PERSONAL_FILE_BYTES)
                return error_set(error, EFBIG, NULL, "it is larger than %s",
                                 size_format(LIMIT_PERSONAL_FILE_BYTES).text);

        int r = pin_read(place->fd, LIMIT_PERSONAL_FILE_BYTES, text, size, error);
        return r < 0 ? error_system(error, r, "cannot read %s", place->path) : 0;
}
