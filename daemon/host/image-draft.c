#include "daemon/host/image-draft.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/process.h"
#include "proto/io.h"
#include "proto/log.h"

#define DRAFT_PREFIX ".partial-"
#define KERNEL_TIMEOUT_MS (120 * 1000)

static char *image_draft_path(const Host *host, const char *name) {
        return xasprintf("%s/" DRAFT_PREFIX "%s", host->settings.image_dir, name);
}

int image_draft_open(Host *host, const char *name, Error *error) {
        scoped_free char *path = image_draft_path(host, name);
        if (mkdir(path, 0700) < 0 && errno != EEXIST)
                return error_system(error, errno, "cannot make the folder %s", path);
        scoped_fd lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (lock < 0 && errno != ENOENT)
                return error_system(error, errno, "cannot open %s", path);

        /* The last holder may have removed the folder just before it let go. */
        struct stat status;
        if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0 || fstat(lock, &status) < 0 || status.st_nlink == 0)
                return error_set(error, EBUSY, NULL, "another sbxd is building %s", name);
        return fd_move(&lock);
}

static int copy_kernel(const Image *parent, const char *folder, Error *error) {
        scoped_free char *modules = xasprintf("%s/modules", parent->folder);
        const char *argv[] = { "cp", "-a", "--reflink=auto", "--", parent->kernel, modules, folder, NULL };
        return process_run(argv, KERNEL_TIMEOUT_MS, error);
}

/* A copy, so that nothing which the builder's QEMU ever had open becomes part of the image. */
static int copy_root(const Host *host, const char *disks_id, const char *folder, Error *error) {
        scoped_free char *draft = disks_path(host, disks_id, DISK_FILE_DRAFT),
                         *root = xasprintf("%s/root.ext4", folder);
        int r = disk_copy(draft, root, error);
        if (r == 0 && chmod(root, 0644) < 0)
                return error_system(error, errno, "cannot open %s to QEMU", root);
        return r;
}

static int write_details(const json_t *details, const char *folder, Error *error) {
        scoped_free char *path = xasprintf("%s/" IMAGE_DETAILS_FILE, folder);
        scoped_free char *text = must(json_dumps(details, JSON_INDENT(2)));
        return file_replace(path, text, strlen(text), 0600, error);
}

static int sync_files(const char *folder, Error *error) {
        scoped_free char *pattern = xasprintf("%s{/modules/*,/*,}", folder);
        glob_t found = { 0 };
        int r = glob(pattern, GLOB_BRACE, NULL, &found) == 0 ? 0
                                                             : error_set(error, EIO, NULL, "cannot list %s", folder);
        for (size_t i = 0; r == 0 && i < found.gl_pathc; i++)
                if (files_sync(found.gl_pathv[i]) < 0)
                        r = error_system(error, errno, "cannot write %s", found.gl_pathv[i]);
        globfree(&found);
        return r;
}

int image_draft_finish(Host *host, const char *name, const Image *parent, const char *disks_id, const json_t *details,
                       Image *image, Error *error) {
        scoped_free char *draft = image_draft_path(host, name), *folder = xasprintf("%s/image", draft);
        int r = files_remove_tree(folder, error);
        if (r == 0)
                r = files_make_folder(folder, starts_with(name, IMAGE_KIND_OWN "-") ? 0700 : 0755, error);
        if (r == 0)
                r = copy_kernel(parent, folder, error);
        if (r == 0)
                r = copy_root(host, disks_id, folder, error);
        if (r == 0)
                r = write_details(details, folder, error);
        if (r == 0)
                r = sync_files(folder, error);
        if (r < 0)
                return r;

        char next[IMAGE_NAME_SIZE];
        image_next_name(host, name, next);
        scoped_free char *target = xasprintf("%s/%s", host->settings.image_dir, next);
        /* What has this name already is damaged, or the name would not be the next. */
        r = files_remove_tree(target, error);
        if (r == 0 && (rename(folder, target) < 0 || files_sync(host->settings.image_dir) < 0))
                r = error_system(error, errno, "cannot make %s", target);
        return r < 0 ? r : image_open(host, next, image, error);
}

void image_draft_close(Host *host, const char *name, int lock) {
        scoped_free char *path = image_draft_path(host, name);
        Error error;
        if (files_remove_tree(path, &error) < 0)
                log_warning("%s", error.message);
        close(lock);
}

void image_drafts_sweep(Host *host) {
        scoped_free char *pattern = image_draft_path(host, "*");
        glob_t found = { 0 };
        glob(pattern, 0, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++) {
                const char *name = strrchr(found.gl_pathv[i], '/') + 1 + strlen(DRAFT_PREFIX);
                int lock = image_draft_open(host, name, NULL);
                if (lock >= 0)
                        image_draft_close(host, name, lock);
        }
        globfree(&found);
}
