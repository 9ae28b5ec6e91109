/* Starts a child in a user namespace that maps only the owner. Root makes the namespace, so the owner has no
 * capabilities in it, and cannot trace or join the child. Nor can one such child another. The mounts belong to the
 * namespace outside, so the child cannot change them. Parent and child take turns with empty messages. */
#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "daemon/host/sbx-share/sbx-share.h"
#include "proto/io.h"

#define STEP_TIMEOUT_MS (30 * 1000)

int step_send(int fd, Error *error) {
        json_auto_t *empty = must(json_object());
        return order_send(fd, empty, -1, error);
}

int step_await(int fd, Error *error) {
        json_auto_t *empty = NULL;
        return order_receive(fd, STEP_TIMEOUT_MS, &empty, NULL, error);
}

int child_enter_namespace(const Owner *owner, int parent, Error *error) {
        int r = take_owner_groups(owner, error);
        if (r < 0)
                return r;
        if (unshare(CLONE_NEWUSER) < 0)
                return error_set(error, EIO, "The sysctl user.max_user_namespaces must allow two for each folder.",
                                 "cannot make a user namespace: %s", strerror(errno));
        r = step_send(parent, error);
        return r < 0 ? r : step_await(parent, error);
}

static int write_map(pid_t child, const char *name, unsigned id, Error *error) {
        scoped_free char *path = xasprintf("/proc/%d/%s", child, name), *line = xasprintf("%u %u 1\n", id, id);
        scoped_fd fd = open(path, O_WRONLY | O_CLOEXEC);
        int r = fd < 0 ? -errno : write_all(fd, line, strlen(line));
        return r < 0 ? error_system(error, r, "cannot write the file server's %s", name) : 0;
}

int child_map_owner(const Owner *owner, pid_t pid, int child, Error *error) {
        int r = step_await(child, error);
        if (r == 0)
                r = write_map(pid, "uid_map", owner->uid, error);
        return r < 0 ? r : write_map(pid, "gid_map", owner->gid, error);
}
