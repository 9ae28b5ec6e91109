/* Puts sbx-guard between the folder and the file server. The guard takes a copy of the view, with the real folder.
 * In the view that remains, which the server gets, the guard's FUSE mount takes the folder's place. Only the guard
 * keeps /dev/fuse open, so once it has ended every operation on that mount fails. */
#include "proto/guard.h"

#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "daemon/host/sbx-share/sbx-share.h"
#include "daemon/host/virtiofsd.h"

int guard_open_device(Error *error) {
        int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
        if (fd < 0)
                return error_set(error, EIO, "Load the kernel's fuse module, or use --no-guard.",
                                 "the guard needs /dev/fuse: %s", strerror(errno));
        return fd;
}

static int become_guard(const Owner *owner, int device, int parent, int output, Error *error) {
        if (unshare(CLONE_NEWNS) < 0)
                return error_system(error, errno, "cannot make the guard's mount namespace");
        int r = seal_view(error);
        if (r == 0)
                r = child_enter_namespace(owner, parent, error);
        if (r == 0)
                r = take_owner_ids(owner, error);
        if (r == 0)
                r = drop_capabilities(error);
        if (r < 0)
                return r;

        /* In this order, each is moved before its number is used again. */
        static const char *const argv[] = { "sbx-guard", VIRTIOFSD_FOLDER, NULL };
        if (dup2(parent, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0 &&
            dup2(SHARE_CONTROL_FD, GUARD_LISTEN_FD) >= 0 && dup2(device, GUARD_FUSE_FD) >= 0 &&
            dup2(SHARE_LEDGER_FD, GUARD_LEDGER_FD) >= 0)
                fexecve(SHARE_PROGRAM_FD, (char *const *)argv, (char *const[]){ NULL });
        return error_set(error, EIO, NULL, "cannot run sbx-guard: %s", strerror(errno));
}

static int mount_guard(const Owner *owner, int device, bool writable, Error *error) {
        scoped_free char *options =
                xasprintf("fd=%d,rootmode=40000,user_id=%u,group_id=%u", device, owner->uid, owner->gid);
        if (umount2(VIRTIOFSD_FOLDER, MNT_DETACH) < 0 ||
            mount("sbx-guard", VIRTIOFSD_FOLDER, "fuse", MS_NOSUID | MS_NODEV | (writable ? 0 : MS_RDONLY), options) <
                    0)
                return error_system(error, errno, "cannot mount the guard");
        return 0;
}

int guard_start(const Owner *owner, const json_t *order, int device, int output, Error *error) {
        int steps[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, steps) < 0)
                return error_system(error, errno, "cannot start the guard");
        scoped_fd child = steps[0];

        pid_t pid = fork();
        if (pid == 0) {
                become_guard(owner, device, steps[1], output, error);
                order_send_error(steps[1], error);
                _exit(1);
        }
        int r = pid < 0 ? error_system(error, errno, "cannot start the guard") : 0;
        close(steps[1]);
        close(SHARE_CONTROL_FD);
        close(SHARE_LEDGER_FD);
        close(SHARE_PROGRAM_FD);

        if (r == 0)
                r = child_map_owner(owner, pid, child, error);
        if (r == 0)
                r = mount_guard(owner, device, json_is_true(json_object_get(order, "writable")), error);
        if (r == 0)
                r = step_send(child, error);
        if (r == 0)
                r = order_send(child, order, -1, error);
        if (r == 0)
                r = step_await(child, error);
        return r < 0 ? error_prefix(error, "the guard did not start") : 0;
}
