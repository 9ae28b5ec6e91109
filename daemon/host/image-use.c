#include "daemon/host/image-use.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/image-draft.h"
#include "proto/log.h"

#define CLAIMS "claims"

/* Only root can open this folder, so no user can hold its lock. */
static int claims_lock(const Image *image, Error *error) {
        scoped_free char *path = xasprintf("%s/" CLAIMS, image->folder);
        if (mkdir(path, 0700) < 0 && errno != EEXIST)
                return error_system(error, errno, "cannot use the image %s", image->name);
        scoped_fd claims = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (claims < 0 || flock(claims, LOCK_EX) < 0 || access(image->root, F_OK) < 0)
                return error_system(error, errno, "cannot use the image %s", image->name);
        return fd_move(&claims);
}

/* Also clears away those that no longer count. */
static int claims_count(const Image *image, int claims, Error *error) {
        scoped_free char *path = xasprintf("%s/" CLAIMS, image->folder);
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        int r = files_list_ids(path, &ids, &count, error);
        for (size_t i = 0; r >= 0 && i < count; i++)
                if (faccessat(claims, ids[i], F_OK, 0) < 0 && errno == ENOENT)
                        unlinkat(claims, ids[i], 0);
                else
                        r++;
        return r;
}

static int claim(Host *host, const Image *image, const char *id, DiskSet set, Error *error) {
        scoped_fd claims = claims_lock(image, error);
        /* Nor can anything be removed from a read-only image folder. */
        if (claims < 0)
                return claims == -EROFS ? 0 : claims;

        claims_count(image, claims, NULL);
        scoped_free char *disks = disk_set_path(host, set, "");
        /* A full disk must not keep a sandbox from starting. Its own daemon knows what it uses. */
        if (symlinkat(disks, claims, id) < 0 && errno != EEXIST)
                log_warning("cannot claim the image %s: %s", image->name, strerror(errno));
        return 0;
}

int image_claim(Host *host, const Image *image, const char *disks_id, Error *error) {
        return claim(host, image, disks_id, (DiskSet){ disks_id }, error);
}

int image_claim_for_snapshot(Host *host, const Image *image, DiskSet snapshot, Error *error) {
        return claim(host, image, snapshot.snapshot, snapshot, error);
}

void image_release(Host *host, const char *name, const char *disks_id) {
        scoped_free char *path = xasprintf("%s/%s/" CLAIMS "/%s", host->settings.image_dir, name, disks_id);
        unlink(path);
}

/* By way of a draft, so that it goes at once and whole, and a killed sbxd's successor clears away the rest. */
static int discard(Host *host, const Image *image, Error *error) {
        char name[ID_SIZE];
        random_hex(name, sizeof(name));
        int draft = image_draft_open(host, name, error);
        if (draft < 0)
                return draft;
        int r = renameat(AT_FDCWD, image->folder, draft, "image") < 0
                        ? error_system(error, errno, "cannot remove %s", image->folder)
                        : 0;
        image_draft_close(host, name, draft);
        return r;
}

int image_remove(Host *host, const Image *image, Error *error) {
        scoped_fd claims = claims_lock(image, error);
        int r = claims < 0 ? claims : claims_count(image, claims, error);
        if (r > 0)
                return error_set(error, EBUSY, NULL, "%s is in use by a sandbox of another sbxd", image->name);
        if (r == 0)
                r = discard(host, image, error);

        scoped_free char *initrd = initrd_path(host, image);
        if (r == 0)
                unlink(initrd);
        return r;
}

int image_lend(const Image *image, const Vm *vm, int *loan, Error *error) {
        if (!image_is_own(image))
                return 0;
        scoped_fd lock = claims_lock(image, error);
        if (lock < 0)
                return lock;
        if (chown(image->folder, vm->uid, 0) < 0)
                return error_system(error, errno, "cannot open the image %s to QEMU", image->name);
        *loan = fd_move(&lock);
        return 0;
}

void image_take_back(const Image *image, int loan) {
        if (loan >= 0 && (chown(image->folder, 0, 0) < 0 || chmod(image->folder, 0700) < 0))
                log_warning("cannot take back %s: %s", image->folder, strerror(errno));
        fd_close(&loan);
}

/* A loan holds the lock, so one that another sbxd is making is waited for, not cut short. */
void image_loans_sweep(Host *host) {
        scoped_free Image *images = NULL;
        size_t count = 0;
        image_list(host, &images, &count, NULL);
        struct stat status;
        for (size_t i = 0; i < count; i++)
                if (image_is_own(&images[i]) && stat(images[i].folder, &status) == 0 && status.st_uid != 0)
                        image_take_back(&images[i], claims_lock(&images[i], NULL));
}
