#include "daemon/host/disks.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/kept-root.h"
#include "daemon/host/process.h"
#include "daemon/host/snapshots.h"
#include "proto/guest.h"
#include "proto/limits.h"
#include "proto/log.h"

#define TOOL_TIMEOUT_MS (120 * 1000)
#define HOST_FREE_MIN ((uint64_t)LIMIT_HOST_SPARE_BYTES) /* what a boot writes, and a margin */
#define COPY_TIMEOUT_MS (30 * 60 * 1000)

uint64_t disks_round(uint64_t bytes) {
        return (bytes + MIB - 1) / MIB * MIB;
}

int disk_copy(const char *from, const char *to, Error *error) {
        const char *argv[] = { "cp", "--reflink=auto", "--", from, to, NULL };
        return process_run(argv, COPY_TIMEOUT_MS, error);
}

static int drafts_open(const Host *host, const char *id, Error *error) {
        scoped_free char *folder = disks_path(host, id, ""), *drafts = disks_path(host, id, DISK_DRAFTS);
        int r = files_make_folder(folder, 0711, error);
        if (r == 0)
                r = files_remove_tree(drafts, error);
        return r < 0 ? r : files_make_folder(drafts, 0700, error);
}

/* Puts the draft in its place if `result` says that it is whole, and clears away the rest. */
static int drafts_close(const Host *host, const char *id, const char *draft, const char *name, int result,
                        Error *error) {
        scoped_free char *folder = disks_path(host, id, ""), *path = disks_path(host, id, name);
        if (result == 0 &&
            (chmod(draft, 0600) < 0 || files_sync(draft) < 0 || rename(draft, path) < 0 || files_sync(folder) < 0))
                result = error_system(error, errno, "cannot make %s", path);

        scoped_free char *drafts = disks_path(host, id, DISK_DRAFTS);
        files_remove_tree(drafts, NULL);
        return result;
}

static int make_file_system(int fd, const char *path, uint64_t bytes, Error *error) {
        if (fd < 0 || ftruncate(fd, (off_t)bytes) < 0)
                return error_system(error, errno, "cannot make a disk of %llu MiB", (unsigned long long)(bytes / MIB));

        /* The file is one hole, so the journal needs no zeroing. */
        const char *argv[] = { "mke2fs",
                               "-q",
                               "-F",
                               "-t",
                               "ext4",
                               "-m",
                               "0",
                               "-L",
                               GUEST_DISK_HOME,
                               "-E",
                               "lazy_itable_init=1,lazy_journal_init=1",
                               path,
                               NULL };
        return process_run(argv, TOOL_TIMEOUT_MS, error);
}

int disks_create_home(Host *host, const char *id, uint64_t bytes, Error *error) {
        /* In memory, since mke2fs would wait for the host's disk, and so would deleting its few scattered MiB. */
        scoped_fd scratch = memfd_create("home", MFD_CLOEXEC);
        scoped_free char *raw = xasprintf("/proc/%d/fd/%d", getpid(), scratch);
        scoped_free char *draft = disks_path(host, id, DISK_DRAFTS "/" DISK_FILE_HOME);
        const char *argv[] = { "qemu-img", "convert", "-q", "-f", "raw", "-O", "qcow2", raw, draft, NULL };

        int r = drafts_open(host, id, error);
        if (r == 0)
                r = make_file_system(scratch, raw, disks_round(bytes), error);
        if (r == 0)
                r = process_run(argv, TOOL_TIMEOUT_MS, error);
        return drafts_close(host, id, draft, DISK_FILE_HOME, r, error);
}

int disks_create_root(Host *host, const char *id, const Image *image, uint64_t bytes, Error *error) {
        scoped_free char *draft = disks_path(host, id, DISK_DRAFTS "/" DISK_FILE_ROOT);
        scoped_free char *size = xasprintf("%llu", (unsigned long long)disks_round(MAX(bytes, image->root_size)));
        const char *argv[] = { "qemu-img", "create", "-q",        "-f",  "qcow2", "-F",
                               "raw",      "-b",     image->root, draft, size,    NULL };

        int r = drafts_open(host, id, error);
        if (r == 0)
                r = process_run(argv, TOOL_TIMEOUT_MS, error);
        return drafts_close(host, id, draft, DISK_FILE_ROOT, r, error);
}

int disks_create_draft(Host *host, const char *id, const Image *image, uint64_t bytes, Error *error) {
        scoped_free char *draft = disks_path(host, id, DISK_DRAFTS "/" DISK_FILE_DRAFT);
        int r = drafts_open(host, id, error);
        if (r == 0)
                r = disk_copy(image->root, draft, error);
        if (r == 0 && truncate(draft, (off_t)disks_round(MAX(bytes, image->root_size))) < 0)
                r = error_system(error, errno, "cannot grow %s", draft);
        return drafts_close(host, id, draft, DISK_FILE_DRAFT, r, error);
}

/* Inode numbers are used again, so the time of birth serves better where the file system keeps it. */
static uint64_t identify(const Host *host, const char *id, const char *name) {
        scoped_free char *path = disks_path(host, id, name);
        struct statx status;
        if (statx(AT_FDCWD, path, 0, STATX_BTIME | STATX_INO, &status) < 0)
                return 0;
        if (!(status.stx_mask & STATX_BTIME))
                return status.stx_ino;
        return (uint64_t)status.stx_btime.tv_sec * 1000000 + status.stx_btime.tv_nsec / 1000;
}

static bool measure(const Host *host, const char *id, const char *name, uint64_t *bytes) {
        scoped_free char *path = disks_path(host, id, name);
        struct stat status;
        if (stat(path, &status) < 0)
                return errno != ENOENT && errno != ENOTDIR; /* a disk that cannot be measured is not one to replace */
        *bytes = (uint64_t)status.st_blocks * 512;
        return true;
}

/* QEMU is not root, so the blocks that are reserved for root are of no use to it. */
static bool host_is_full(const Host *host) {
        scoped_free char *folder = xasprintf("%s/disks", host->settings.state_dir);
        struct statvfs status;
        return statvfs(folder, &status) == 0 && status.f_blocks > 0 &&
               (uint64_t)status.f_bavail * status.f_frsize < HOST_FREE_MIN;
}

DisksUsage disks_usage(Host *host, const char *id) {
        DisksUsage usage = { .host_is_full = host_is_full(host) };
        usage.has_root = measure(host, id, DISK_FILE_ROOT, &usage.root_bytes);
        usage.is_draft = !usage.has_root && measure(host, id, DISK_FILE_DRAFT, &usage.root_bytes);
        usage.has_root |= usage.is_draft;
        usage.is_unfinished = measure(host, id, DISK_DRAFTS, &(uint64_t){ 0 });
        usage.root_bytes += kept_roots_bytes(host, id);
        usage.snapshot_bytes = snapshots_bytes(host, id);
        usage.home_id = identify(host, id, DISK_FILE_HOME);
        usage.has_home = measure(host, id, DISK_FILE_HOME, &usage.home_bytes);
        return usage;
}

/* The mode is set anew, since the last holder could have changed it. */
static int give(const char *path, uid_t uid) {
        return chown(path, uid, uid) < 0 || chmod(path, 0600) < 0 ? -errno : 0;
}

int disks_lend(const char *path, const Vm *vm, Error *error) {
        int r = give(path, vm->uid);
        return r < 0 ? error_system(error, r, "cannot use the disk %s", path) : 0;
}

void disks_reclaim(Host *host, const char *id) {
        static const char *const names[] = { DISK_FILE_ROOT, DISK_FILE_DRAFT, DISK_FILE_HOME };
        for (size_t i = 0; i < N_ELEMENTS(names); i++) {
                scoped_free char *path = disks_path(host, id, names[i]);
                int r = give(path, 0);
                if (r < 0 && r != -ENOENT)
                        log_warning("cannot take back %s: %s", path, strerror(-r));
        }

        /* A killed sbxd may have left a disk half made. */
        scoped_free char *drafts = disks_path(host, id, DISK_DRAFTS);
        files_remove_tree(drafts, NULL);
}

struct DiskRemains {
        int root, home;
};

static int hold(const Host *host, const char *id, const char *name) {
        scoped_free char *path = disks_path(host, id, name);
        return open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

void disk_remains_free(DiskRemains *remains) {
        fd_close(&remains->root);
        fd_close(&remains->home);
        free(remains);
}

int disks_remove(Host *host, const char *id, DiskRemains **remains, Error *error) {
        /* An empty id would name the disks of every sandbox. */
        if (!id_is_valid(id))
                return error_set(error, EINVAL, NULL, "\"%s\" is not the id of a sandbox", id);
        if (!host_is_full(host)) {
                *remains = xnew(DiskRemains);
                **remains = (DiskRemains){ hold(host, id, DISK_FILE_ROOT), hold(host, id, DISK_FILE_HOME) };
        }
        scoped_free char *folder = disks_path(host, id, "");
        return files_remove_tree(folder, error);
}

int disks_list(Host *host, char (**ids)[ID_SIZE], size_t *count, Error *error) {
        scoped_free char *folder = xasprintf("%s/disks", host->settings.state_dir);
        return files_list_ids(folder, ids, count, error);
}
