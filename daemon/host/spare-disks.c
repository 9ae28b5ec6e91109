#include "daemon/host/spare-disks.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/host/disks.h"
#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "proto/limits.h"

/* Not an id, so nothing takes the folder for a sandbox's. */
#define PREFIX "spare-"
#define BLANK_ROOT "blank.qcow2"
/* Far more than its disks take, so that they are never what a start lacks. */
#define FREE_MIN (4 * (uint64_t)LIMIT_HOST_SPARE_BYTES)

static char *folder_name(const Vm *vm) {
        return xasprintf(PREFIX "%s", vm->id);
}

bool spare_disks_have_room(Host *host) {
        scoped_free char *folder = disks_path(host, "", "");
        struct statvfs status;
        return statvfs(folder, &status) < 0 || status.f_blocks == 0 ||
               (uint64_t)status.f_bavail * status.f_frsize >= FREE_MIN;
}

static int link_set(const Host *host, const Vm *vm, const char *id, Error *error) {
        scoped_free char *link = vm_path(host, vm, VM_DISKS_LINK), *folder = disks_path(host, id, "");
        unlink(link);
        return symlink(folder, link) < 0 ? error_system(error, errno, "cannot make %s", link) : 0;
}

static int move(const Host *host, const Vm *vm, const char *name, const char *id, const char *new_name, Error *error) {
        scoped_free char *own = folder_name(vm);
        scoped_free char *from = disks_path(host, own, name), *to = disks_path(host, id, new_name);
        return rename(from, to) < 0 ? error_system(error, errno, "cannot make %s", to) : 0;
}

int spare_disks_create(Host *host, const Vm *vm, const Image *image, uint64_t bytes, Error *error) {
        scoped_free char *own = folder_name(vm);
        int r = disks_create_home(host, own, bytes, error);
        if (r == 0)
                r = disks_create_root(host, own, image, bytes, error);
        if (r == 0)
                r = move(host, vm, DISK_FILE_ROOT, own, BLANK_ROOT, error);
        if (r == 0)
                r = disks_create_root(host, own, image, bytes, error);
        return r < 0 ? r : link_set(host, vm, own, error);
}

static int folder_sync(const Host *host, const char *id, Error *error) {
        scoped_free char *folder = disks_path(host, id, "");
        return files_sync(folder) < 0 ? error_system(error, errno, "cannot write %s", folder) : 0;
}

int spare_disks_offer(Host *host, const Vm *vm, const char *id, bool durable, Error *error) {
        scoped_free char *folder = disks_path(host, id, "");
        int r = files_make_folder(folder, 0711, error);
        if (r == 0)
                r = move(host, vm, DISK_FILE_HOME, id, DISK_FILE_HOME, error);
        if (r == 0)
                r = move(host, vm, BLANK_ROOT, id, DISK_FILE_ROOT, error);
        return r == 0 && durable ? folder_sync(host, id, error) : r;
}

int spare_disks_give(Host *host, const Vm *vm, const char *id, bool durable, Error *error) {
        /* A rename over a file makes ext4 write the new one out first. */
        scoped_free char *own = folder_name(vm);
        scoped_free char *booted = disks_path(host, own, DISK_FILE_ROOT), *blank = disks_path(host, id, DISK_FILE_ROOT);
        int r = renameat2(AT_FDCWD, booted, AT_FDCWD, blank, RENAME_EXCHANGE) == 0
                        ? 0
                        : move(host, vm, DISK_FILE_ROOT, id, DISK_FILE_ROOT, error);
        if (r == 0)
                r = link_set(host, vm, id, error);
        return r == 0 && durable ? folder_sync(host, id, error) : r;
}

void spare_disks_remove(Host *host, const Vm *vm) {
        scoped_free char *own = folder_name(vm), *folder = disks_path(host, own, "");
        files_remove_tree(folder, NULL);
}

void spare_disks_sweep(Host *host) {
        scoped_free char *folder = disks_path(host, "", "");
        files_remove_matching(folder, PREFIX "*");
}
