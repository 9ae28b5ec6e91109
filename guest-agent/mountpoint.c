#include "guest-agent/mountpoint.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/machine.h"
#include "proto/io.h"
#include "proto/log.h"
#include "proto/path.h"

#define RECORD "mountpoints" /* paths, each with its NUL */

/* Returns whether the folder or file was immutable before. */
static bool set_immutable(const char *path, bool immutable) {
        scoped_fd fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        int flags;
        if (fd < 0 || ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0)
                return false;
        bool before = flags & FS_IMMUTABLE_FL;
        flags ^= FS_IMMUTABLE_FL;
        if (before != immutable)
                ioctl(fd, FS_IOC_SETFLAGS, &flags);
        return before;
}

/* A sandbox that has filled its disk must still get its workspace, or nobody could clean it. ext4 holds some blocks
 * back even from root, and this borrows one of those. */
static int mkdir_on_full_disk(const char *path, const char *parent) {
        struct stat status;
        if (stat(parent, &status) < 0)
                return -errno;
        scoped_free char *link = xasprintf("/sys/dev/block/%u:%u", major(status.st_dev), minor(status.st_dev));
        scoped_free char *device = realpath(link, NULL);
        scoped_free char *knob = xasprintf("/sys/fs/ext4/%s/reserved_clusters", device ? basename(device) : "");
        scoped_free char *reserve = knob_read(knob);
        if (!reserve || knob_write(knob, "0") < 0)
                return -ENOSPC;

        int r = mkdir(path, 0755) < 0 ? -errno : 0;
        knob_write(knob, reserve);
        return r;
}

static int create_one(const char *path, Error *error) {
        struct stat status;
        if (stat(path, &status) == 0)
                return S_ISDIR(status.st_mode) ? 0
                                               : error_set(error, ENOTDIR, "Remove or rename it in the guest.",
                                                           "%s is a file in the guest", path);

        scoped_free char *parent = path_absolute(path, "..");
        bool ours = set_immutable(parent, false);
        int r = mkdir(path, 0755) < 0 ? -errno : 0;
        if (r == -ENOSPC)
                r = mkdir_on_full_disk(path, parent);
        set_immutable(parent, ours);
        if (r < 0)
                return error_system(error, r, "cannot make %s in the guest", path);
        set_immutable(path, true);
        return 0;
}

int mountpoint_create(const char *path, Error *error) {
        for (const char *end = path; *end;) {
                end = strchrnul(end + 1, '/');
                scoped_free char *part = must(strndup(path, (size_t)(end - path)));
                int r = create_one(part, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

int mountpoint_create_file(const char *path, Error *error) {
        struct stat status;
        if (stat(path, &status) == 0)
                return !S_ISDIR(status.st_mode) ? 0
                                                : error_set(error, EISDIR, "Remove or rename it in the guest.",
                                                            "%s is a folder in the guest", path);

        scoped_free char *parent = path_absolute(path, "..");
        int r = mountpoint_create(parent, error);
        if (r < 0)
                return r;
        bool ours = set_immutable(parent, false);
        r = mknod(path, S_IFREG, 0) < 0 ? -errno : 0;
        set_immutable(parent, ours);
        if (r < 0)
                return error_system(error, r, "cannot make %s in the guest", path);
        set_immutable(path, true);
        return 0;
}

static int remove_if_empty(const char *path) {
        struct stat status;
        return lstat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0 ? unlink(path) : rmdir(path);
}

static bool is_needed(const char *folder, const char *const *needed) {
        for (; *needed; needed++)
                if (path_within(*needed, folder))
                        return true;
        return false;
}

void mountpoint_remove(const char *path, const char *const *needed) {
        scoped_free char *folder = xstrdup(path);
        while (!streq(folder, "/") && !is_needed(folder, needed)) {
                scoped_free char *parent = path_absolute(folder, "..");
                if (set_immutable(folder, false)) {
                        bool ours = set_immutable(parent, false);
                        if (remove_if_empty(folder) < 0)
                                set_immutable(folder, true);
                        set_immutable(parent, ours);
                }
                free(folder);
                folder = ptr_move(&parent);
        }
}

/* Written in place, which also works on a full disk. */
void mountpoints_record(const char *const *paths) {
        scoped_fd fd = openat(machine_state_fd(), RECORD, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        int r = fd < 0 ? -errno : 0;
        for (; r == 0 && *paths; paths++)
                r = write_all(fd, *paths, strlen(*paths) + 1);
        if (r == 0 && ftruncate(fd, lseek(fd, 0, SEEK_CUR)) < 0)
                r = -errno;
        if (r < 0)
                log_warning("cannot record the mount points: %s", strerror(-r));
}

void mountpoints_remove_stale(void) {
        scoped_free char *record = NULL;
        size_t size;
        if (file_read(AGENT_STATE "/" RECORD, MIB, &record, &size, NULL) < 0)
                return;
        for (const char *path = record; path < record + size; path += strlen(path) + 1)
                if (path[0] == '/')
                        mountpoint_remove(path, (const char *[]){ NULL });
}
