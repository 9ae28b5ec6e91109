#include "daemon/host/kept-root.h"

#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"

#define PREFIX "kept-"

static char *kept_path(const Host *host, const char *id, const Image *image) {
        scoped_free char *name = xasprintf(PREFIX "%s@%" PRIu64 ".qcow2", image->name, image->built_ms);
        return disks_path(host, id, name);
}

static glob_t kept_list(const Host *host, const char *id) {
        scoped_free char *pattern = disks_path(host, id, PREFIX "*@*");
        glob_t found = { 0 };
        glob(pattern, 0, NULL, &found);
        return found;
}

/* One that is there already is left by an interrupted change, and the root disk is then the same file or a blank. */
int kept_root_add(Host *host, const char *id, const Image *image, Error *error) {
        scoped_free char *folder = disks_path(host, id, ""), *root = disks_path(host, id, DISK_FILE_ROOT);
        scoped_free char *kept = kept_path(host, id, image);
        if ((link(root, kept) < 0 && errno != EEXIST && errno != ENOENT) || files_sync(folder) < 0)
                return error_system(error, errno, "cannot keep %s", root);
        return 0;
}

bool kept_root_exists(Host *host, const char *id, const Image *image) {
        scoped_free char *kept = kept_path(host, id, image);
        return access(kept, F_OK) == 0;
}

int kept_root_restore(Host *host, const char *id, const Image *image, Error *error) {
        scoped_free char *folder = disks_path(host, id, ""), *root = disks_path(host, id, DISK_FILE_ROOT);
        scoped_free char *kept = kept_path(host, id, image);
        if (rename(kept, root) < 0)
                return errno == ENOENT ? 0 : error_system(error, errno, "cannot bring back %s", kept);
        /* rename() leaves both names if they are of one file. */
        if ((unlink(kept) < 0 && errno != ENOENT) || files_sync(folder) < 0)
                return error_system(error, errno, "cannot bring back %s", kept);
        return 0;
}

static bool is_orphan(Host *host, const char *id, const char *path) {
        const char *start = strrchr(path, '/') + 1 + strlen(PREFIX);
        scoped_free char *name = must(strndup(start, strcspn(start, "@")));
        Image image;
        int r = image_open(host, name, &image, NULL);
        if (r < 0)
                return r == -ENOENT;
        scoped_free char *fitting = kept_path(host, id, &image);
        return !streq(fitting, path);
}

void kept_roots_prune(Host *host, const char *id) {
        glob_t found = kept_list(host, id);
        for (size_t i = 0; i < found.gl_pathc; i++)
                if (is_orphan(host, id, found.gl_pathv[i]))
                        unlink(found.gl_pathv[i]);
        globfree(&found);
}

int kept_roots_remove(Host *host, const char *id, Error *error) {
        glob_t found = kept_list(host, id);
        int r = 0;
        for (size_t i = 0; r == 0 && i < found.gl_pathc; i++)
                r = files_remove_tree(found.gl_pathv[i], error);
        globfree(&found);
        return r;
}

uint64_t kept_roots_bytes(Host *host, const char *id) {
        glob_t found = kept_list(host, id);
        uint64_t bytes = 0;
        struct stat status;
        for (size_t i = 0; i < found.gl_pathc; i++)
                if (stat(found.gl_pathv[i], &status) == 0)
                        bytes += (uint64_t)status.st_blocks * 512;
        globfree(&found);
        return bytes;
}
