#include "guest-agent/mounts.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/child.h"
#include "proto/log.h"
#include "proto/path.h"

#define DEVICE_WAIT_MS 20000
#define GOODBYE_WAIT_MS 2000

void mounts_init(void) {
        /* The one place whose mounts propagate, so that every view can bind from it. */
        if (mkdir(MOUNTS_LIFTED, 0700) < 0 || mkdir(MOUNTS_SHARES, 0700) < 0 ||
            mount(MOUNTS_SHARES, MOUNTS_SHARES, NULL, MS_BIND, NULL) < 0 ||
            mount(NULL, MOUNTS_SHARES, NULL, MS_SHARED, NULL) < 0)
                log_error("cannot set up " MOUNTS_SHARES ": %s", strerror(errno));
        /* A mount of its own, since nothing can be moved out of a /run that systemd has made shared. */
        if (mount(MOUNTS_LIFTED, MOUNTS_LIFTED, NULL, MS_BIND, NULL) < 0)
                log_error("cannot set up " MOUNTS_LIFTED ": %s", strerror(errno));
}

static char *place_of(const char *base, const Folder *folder) {
        return xasprintf("%s/%s", base, folder->tag);
}

static int try_mount(void *userdata, Error *error) {
        const Folder *folder = userdata;
        scoped_free char *share = place_of(MOUNTS_SHARES, folder);
        if (mount(folder->tag, share, "virtiofs", MS_NOSUID | MS_NODEV | (folder->writable ? 0 : MS_RDONLY), NULL) == 0)
                return 0;
        if (errno == EINVAL || errno == ENOENT) /* an unknown tag */
                return error_set(error, EAGAIN, NULL, "its device did not appear in the guest");
        return error_system(error, errno, "the guest refused its device");
}

int share_mount(const Folder *folder, Error *error) {
        scoped_free char *share = place_of(MOUNTS_SHARES, folder);
        scoped_free char *lifted = place_of(MOUNTS_LIFTED, folder);
        mkdir(share, 0700);
        if (folder->file)
                mknod(lifted, S_IFREG, 0);
        else
                mkdir(lifted, 0700);
        if (folder->source)
                return mount(folder->source, share, NULL, MS_BIND, NULL) < 0
                               ? error_system(error, errno, "cannot bind %s", folder->source)
                               : 0;
        int r = retry_for(DEVICE_WAIT_MS, try_mount, (void *)folder, error);
        if (r < 0)
                return r;

        struct stat status;
        return stat(share, &status) < 0 ? error_system(error, errno, "its file server does not work") : 0;
}

static int try_reap(void *userdata, Error *error) {
        return waitpid(*(pid_t *)userdata, NULL, WNOHANG) == 0 ? -EAGAIN : 0;
}

int share_unmount(const Folder *folder, Error *error) {
        scoped_free char *share = place_of(MOUNTS_SHARES, folder);
        scoped_free char *lifted = place_of(MOUNTS_LIFTED, folder);
        unlinkat(AT_FDCWD, lifted, folder->file ? 0 : AT_REMOVEDIR);

        /* The last unmount waits for the server's goodbye, which may never come and which nothing depends on. */
        pid_t pid = fork();
        if (pid < 0)
                return error_system(error, errno, "cannot start a process in the guest");
        if (pid == 0) {
                umount2(share, MNT_DETACH);
                _exit(rmdir(share) < 0);
        }
        retry_for(GOODBYE_WAIT_MS, try_reap, &pid, error);
        return 0;
}

/* Asks the kernel only, never the server of the mount itself. */
static bool mount_root_stat(const char *path, struct statx *status) {
        return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, status) == 0 &&
               (status->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static bool is_on_top(const Folder *folder) {
        scoped_free char *share = place_of(MOUNTS_SHARES, folder);
        struct statx ours, found;
        return mount_root_stat(share, &ours) && mount_root_stat(folder->path, &found) &&
               ours.stx_dev_major == found.stx_dev_major && ours.stx_dev_minor == found.stx_dev_minor;
}

static bool is_above(const View *view, const Folder *later, const Folder *folder) {
        return (!later->only || later->only == view) && path_within(later->path, folder->path);
}

static void lift_above(const View *view, const Folder *folder) {
        const Folder *later = folder;
        while (TAILQ_NEXT(later, link))
                later = TAILQ_NEXT(later, link);

        for (; later != folder; later = TAILQ_PREV(later, FolderList, link)) {
                scoped_free char *lifted = place_of(MOUNTS_LIFTED, later);
                if (is_above(view, later, folder) && is_on_top(later) &&
                    mount(later->path, lifted, NULL, MS_MOVE, NULL) < 0)
                        umount2(later->path, MNT_DETACH);
        }
}

static int put_in_place(const Folder *folder, Error *error) {
        scoped_free char *share =
                xasprintf(MOUNTS_SHARES "/%s%s", folder->tag, folder->file ? strrchr(folder->path, '/') : "");
        scoped_free char *lifted = place_of(MOUNTS_LIFTED, folder);
        if (is_on_top(folder) || mount(lifted, folder->path, NULL, MS_MOVE, NULL) == 0)
                return 0;

        /* A bind joins the peer group of its source, and what is mounted inside would show in every view. */
        if (mount(share, folder->path, NULL, MS_BIND, NULL) < 0 ||
            mount(NULL, folder->path, NULL, MS_PRIVATE, NULL) < 0)
                return error_system(error, errno, "cannot bind %s in the guest", folder->path);
        return 0;
}

static int put_back_above(const View *view, const Folder *folder, Error *error) {
        int r = 0;
        for (const Folder *later = TAILQ_NEXT(folder, link); later; later = TAILQ_NEXT(later, link))
                if (is_above(view, later, folder) && put_in_place(later, error) < 0)
                        r = -error->code;
        return r;
}

int layer_add(const View *view, const Folder *folder, Error *error) {
        lift_above(view, folder);
        int r = put_in_place(folder, error);
        int above = put_back_above(view, folder, error);
        return MIN(r, above);
}

int layer_remove(const View *view, const Folder *folder, bool lift, Error *error) {
        if (lift)
                lift_above(view, folder);
        for (const Folder *later = TAILQ_NEXT(folder, link); later && !lift; later = TAILQ_NEXT(later, link))
                if (streq(later->path, folder->path) && is_above(view, later, folder) && !is_on_top(folder))
                        umount2(folder->path, MNT_DETACH);

        if (is_on_top(folder))
                umount2(folder->path, MNT_DETACH);
        return put_back_above(view, folder, error);
}
