/* The copy is made here and not by cp, so that it can be watched and cancelled, and ends with a killed sbxd. */
#include "daemon/host/disk-set.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/snapshots.h"
#include "proto/limits.h"
#include "proto/units.h"

#define PIECE_BYTES ((off_t)(16 * MIB))

static const char *const disk_files[] = { DISK_FILE_ROOT, DISK_FILE_HOME };

typedef struct Copy {
        uint64_t done, total;
        CopyWatch *watch;
        void *userdata;
} Copy;

char *disk_set_path(const Host *host, DiskSet set, const char *name) {
        scoped_free char *below =
                set.snapshot ? xasprintf(SNAPSHOTS_FOLDER "/%s/%s", set.snapshot, name) : xstrdup(name);
        return disks_path(host, set.sandbox, below);
}

uint64_t disk_set_bytes(Host *host, DiskSet set) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < N_ELEMENTS(disk_files); i++) {
                scoped_free char *path = disk_set_path(host, set, disk_files[i]);
                struct stat status;
                if (stat(path, &status) == 0)
                        bytes += (uint64_t)status.st_blocks * 512;
        }
        return bytes;
}

int disk_set_begin(Host *host, DiskSet set, Error *error) {
        scoped_free char *disks = disks_path(host, set.sandbox, ""), *folder = disk_set_path(host, set, "");
        scoped_free char *snapshots = disks_path(host, set.sandbox, SNAPSHOTS_FOLDER);
        scoped_free char *drafts = disks_path(host, set.sandbox, DISK_DRAFTS);
        int r = files_make_folder(disks, 0711, error);
        if (r < 0)
                return r;
        /* Tells a clone that was never finished from disks that have been used since a backup of the database. */
        if (!set.snapshot)
                return files_make_folder(drafts, 0700, error);
        r = files_make_folder(snapshots, 0700, error);
        return r < 0 ? r : files_make_folder(folder, 0700, error);
}

/* Running guests and the database write to the same file system. */
static int check_room(const Copy *copy, int target, Error *error) {
        struct statvfs status;
        if (fstatvfs(target, &status) < 0)
                return error_system(error, errno, "cannot measure the host's disk");
        uint64_t available = (uint64_t)status.f_bavail * status.f_frsize;
        uint64_t needed = copy->total - MIN(copy->done, copy->total);
        if (available >= needed + LIMIT_SNAPSHOT_SPARE_BYTES)
                return 0;
        return error_set(error, ENOSPC, "Remove a snapshot or a sandbox, or free other space on that disk.",
                         "no space left on the host's disk: the copy needs %s, %s must stay free, and it has %s",
                         size_format(needed).text, size_format(LIMIT_SNAPSHOT_SPARE_BYTES).text,
                         size_format(available).text);
}

static int copy_range(Copy *copy, int source, int target, off_t from, off_t end, Error *error) {
        for (off_t to = from; from < end;) {
                int r = check_room(copy, target, error);
                if (r < 0)
                        return r;
                ssize_t n = copy_file_range(source, &from, target, &to, (size_t)MIN(end - from, PIECE_BYTES), 0);
                if (n <= 0)
                        return error_system(error, n < 0 ? errno : EIO, "cannot copy a disk");
                copy->done += (uint64_t)n;
                r = copy->watch(copy->done, copy->userdata, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int copy_file(Copy *copy, const char *from, const char *to, Error *error) {
        struct stat status;
        scoped_fd source = open(from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (source < 0 || fstat(source, &status) < 0)
                return error_system(error, errno, "cannot open %s", from);
        scoped_fd target = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (target < 0)
                return error_system(error, errno, "cannot make %s", to);
        if (ioctl(target, FICLONE, source) == 0) {
                copy->done += (uint64_t)status.st_blocks * 512;
                return 0;
        }

        for (off_t start, end = 0; (start = lseek(source, end, SEEK_DATA)) >= 0;) {
                end = lseek(source, start, SEEK_HOLE);
                int r = end < 0 ? error_system(error, errno, "cannot read %s", from)
                                : copy_range(copy, source, target, start, end, error);
                if (r < 0)
                        return r;
        }
        if (errno != ENXIO || ftruncate(target, status.st_size) < 0)
                return error_system(error, errno, "cannot copy %s", from);
        return 0;
}

int disk_set_copy(Host *host, DiskSet from, DiskSet to, CopyWatch *watch, void *userdata, Error *error) {
        Copy copy = { .total = disk_set_bytes(host, from), .watch = watch, .userdata = userdata };
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(disk_files); i++) {
                scoped_free char *source = disk_set_path(host, from, disk_files[i]);
                scoped_free char *target = disk_set_path(host, to, disk_files[i]);
                r = copy_file(&copy, source, target, error);
        }
        return r;
}

int disk_set_sync(Host *host, DiskSet set, Error *error) {
        static const char *const names[] = { DISK_FILE_ROOT, DISK_FILE_HOME, ".", "..", "../.." };
        for (size_t i = 0; i < N_ELEMENTS(names); i++) {
                scoped_free char *path = disk_set_path(host, set, names[i]);
                if (files_sync(path) < 0)
                        return error_system(error, errno, "cannot write %s", path);
        }
        return 0;
}

int disk_set_move(Host *host, DiskSet from, DiskSet to, Error *error) {
        for (size_t i = 0; i < N_ELEMENTS(disk_files); i++) {
                scoped_free char *source = disk_set_path(host, from, disk_files[i]);
                scoped_free char *target = disk_set_path(host, to, disk_files[i]);
                if (rename(source, target) < 0 && errno != ENOENT)
                        return error_system(error, errno, "cannot replace %s", target);
        }
        return disk_set_sync(host, to, error);
}
