#include "daemon/places.h"

#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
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
int places_find_helpers(Places *places, Error *error) {
        scoped_free char *program = realpath("/proc/self/exe", NULL);
        if (!program)
                return error_system(error, errno, "cannot find sbxd's own path");

        scoped_free char *expected = xasprintf("%s/../libexec/sbx", dirname(program));
        places->helper_dir = realpath(expected, NULL);
        if (!places->helper_dir)
                return error_set(error, ENOENT, "Run the sbxd that `meson install` has put in place.",
                                 "sbxd's helpers are not in %s", expected);
        return 0;
}

static int activation_take(Places *places, Error *error) {
        int count = sd_listen_fds(true);
        if (count == 0)
                return 0;

        struct sockaddr_un address = { 0 };
        if (count != 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, true, NULL, 0) <= 0 ||
            getsockname(SD_LISTEN_FDS_START, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0 ||
            !address.sun_path[0]) /* an abstract socket has no mode, and would admit everybody */
                return error_set(error, EINVAL, "Give sbxd.socket a single ListenStream with a path.",
                                 "what systemd passed is not one listening Unix socket in the file system");
        places->socket = xasprintf("%.*s", (int)sizeof(address.sun_path), address.sun_path);
        places->activated = true;
        return 0;
}

int places_claim(Places *places, Error *error) {
        if (!places->socket)
                places->socket = DEFAULT_SOCKET_PATH;
        if (!places->state_dir)
                places->state_dir = DEFAULT_STATE_DIR;

        int r = activation_take(places, error);
        if (r == 0)
                r = folder_resolve(&places->state_dir, 0711, error);
        if (r == 0)
                r = state_lock(places->state_dir, error);
        if (r < 0)
                return r;

        scoped_fd other = places->activated ? -1 : unix_connect(places->socket, NULL);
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
        if (places->activated) {
                struct stat status;
                if (stat(places->socket, &status) == 0 && (!group || status.st_gid != group->gr_gid))
                        log_warning("socket_group is '%s', but under systemd SocketGroup in sbxd.socket decides",
                                    group_name);
                return SD_LISTEN_FDS_START;
        }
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
