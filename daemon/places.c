#include "daemon/places.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/log.h"
#include "proto/rpc.h"

static int folder_make(const char *path, mode_t mode, Error *error) {
        int r = mkdir(path, mode) < 0 ? -errno : 0;
        if (r == -ENOENT && path[0]) {
                scoped_free char *copy = xstrdup(path);
                r = folder_make(dirname(copy), 0755, error);
                if (r < 0)
                        return r;
                r = mkdir(path, mode) < 0 ? -errno : 0;
        }
        return r < 0 && r != -EEXIST ? error_system(error, r, "cannot make the folder %s", path) : 0;
}

static int folder_resolve(const char **path, mode_t mode, Error *error) {
        int r = folder_make(*path, mode, error);
        if (r < 0)
                return r;
        char *resolved = realpath(*path, NULL);
        if (!resolved)
                return error_system(error, errno, "cannot use %s", *path);
        *path = resolved;
        return 0;
}

static int state_lock(const char *state_dir, Error *error) {
        /* A POSIX lock, which a helper that is just being started does not inherit. */
        scoped_free char *path = xasprintf("%s/lock", state_dir);
        scoped_fd fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd < 0)
                return error_system(error, errno, "cannot open %s", path);
        if (lockf(fd, F_TLOCK, 0) < 0)
                return error_set(error, EBUSY, "Stop it, or give this one its own --state-dir and --socket.",
                                 "another sbxd is using %s", state_dir);
        fd_move(&fd);
        return 0;
}

/* Relative to the program, so that an installed tree works wherever it is put. */
static int helpers_find(const char **helper_dir, Error *error) {
        scoped_free char *program = realpath("/proc/self/exe", NULL);
        if (!program)
                return error_system(error, errno, "cannot find sbxd's own path");

        scoped_free char *expected = xasprintf("%s/../libexec/sbx", dirname(program));
        *helper_dir = realpath(expected, NULL);
        if (!*helper_dir)
                return error_set(error, ENOENT, "Run the sbxd that `meson install` has put in place.",
                                 "sbxd's helpers are not in %s", expected);
        return 0;
}

int places_claim(Places *places, Error *error) {
        if (!places->socket)
                places->socket = DEFAULT_SOCKET_PATH;
        if (!places->state_dir)
                places->state_dir = DEFAULT_STATE_DIR;

        int r = helpers_find(&places->helper_dir, error);
        if (r == 0)
                r = folder_resolve(&places->state_dir, 0711, error);
        if (r == 0)
                r = state_lock(places->state_dir, error);
        if (r < 0)
                return r;

        scoped_fd other = unix_connect(places->socket, NULL);
        if (other >= 0)
                return error_set(error, EBUSY, "Stop it, or give this one its own --socket.",
                                 "another program is listening on %s", places->socket);

        scoped_free char *default_images = xasprintf("%s/images", places->state_dir);
        const char *image_dir = places->image_dir ? places->image_dir : default_images;
        r = folder_resolve(&image_dir, 0755, error);
        if (r == 0)
                places->image_dir = image_dir;
        return r;
}

int places_listen(const Places *places, const char *group_name, Error *error) {
        scoped_free char *copy = xstrdup(places->socket);
        const struct group *group = getgrnam(group_name);
        if (!group)
                log_warning("there is no group '%s', so only root can use the socket", group_name);

        int r = folder_make(dirname(copy), 0755, error);
        if (r < 0)
                return r;
        scoped_fd fd = unix_listen(places->socket, 0660, error);
        if (fd < 0)
                return fd;
        if (group && lchown(places->socket, 0, group->gr_gid) < 0)
                return error_system(error, errno, "cannot give %s to the group '%s'", places->socket, group_name);
        return fd_move(&fd);
}
