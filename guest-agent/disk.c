#include "guest-agent/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "guest-agent/child.h"

#define DISK_WAIT_MS 30000
/* From linux/ext4.h and linux/fs.h: the first is not in Debian 12, and the second clashes with sys/mount.h. */
#define EXT4_RESIZE _IOW('f', 16, uint64_t)
#define FREEZE _IOWR('X', 119, int)

typedef struct DiskMount {
        const char *serial, *target;
} DiskMount;

DEFINE_SCOPED(DIR, closedir);

char *device_find(const char *class, const char *attribute, const char *value) {
        scoped_free char *folder = xasprintf("/sys/class/%s", class);
        scoped(closedir) DIR *devices = opendir(folder);
        for (struct dirent *entry; devices && (entry = readdir(devices));) {
                scoped_free char *path = xasprintf("%s/%s/%s", folder, entry->d_name, attribute);
                scoped_free char *found = knob_read(path);
                if (streq(found, value))
                        return xasprintf("/dev/%s", entry->d_name);
        }
        return NULL;
}

static int try_mount(void *userdata, Error *error) {
        const DiskMount *disk = userdata;
        scoped_free char *device = device_find("block", "serial", disk->serial);
        if (!device)
                return error_set(error, EAGAIN, NULL, "the disk %s did not appear in the guest", disk->serial);

        /* Both options keep the host's file small: freed blocks go back, and unused inode tables are never written. */
        if (mount(device, disk->target, "ext4", 0, "discard,noinit_itable") == 0)
                return 0;
        bool too_early = errno == ENOENT || errno == ENXIO;
        int r = error_system(error, errno, "cannot mount the disk %s", disk->serial);
        return too_early ? -EAGAIN : r;
}

int disk_mount(const char *serial, const char *target, Error *error) {
        return retry_for(DISK_WAIT_MS, try_mount, &(DiskMount){ serial, target }, error);
}

bool disk_is_mounted(const char *target) {
        struct stat root, folder;
        return stat("/", &root) == 0 && stat(target, &folder) == 0 && root.st_dev != folder.st_dev;
}

int disk_grow(const char *serial, const char *target, Error *error) {
        scoped_free char *device = device_find("block", "serial", serial);
        if (!device)
                return error_set(error, ENOENT, NULL, "the disk %s is gone", serial);

        scoped_fd disk = open(device, O_RDONLY | O_CLOEXEC);
        scoped_fd top = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        struct statfs status;
        uint64_t bytes;
        if (disk < 0 || top < 0 || ioctl(disk, BLKGETSIZE64, &bytes) < 0 || fstatfs(top, &status) < 0)
                return error_system(error, errno, "cannot measure the disk %s", serial);

        uint64_t blocks = bytes / (uint64_t)status.f_bsize;
        if (ioctl(top, EXT4_RESIZE, &blocks) < 0)
                return error_system(error, errno, "cannot grow the file system on %s", serial);
        return 0;
}

int disk_close(const char *target, Error *error) {
        if (mount(NULL, target, NULL, MS_REMOUNT | MS_RDONLY, NULL) == 0)
                return 0;

        /* Something that could not be killed still has a file open. Freezing cleans the journal all the same. */
        scoped_fd top = open(target, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (top < 0 || (ioctl(top, FREEZE, 0) < 0 && errno != EBUSY))
                return error_system(error, errno, "cannot flush %s", target);
        return 0;
}
