#include "guest-agent/locals/store.h"

#include <glob.h>
#include <limits.h>
#include <sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest-agent/machine.h"
#include "guest-agent/mounts.h"
#include "proto/guest.h"
#include "proto/limits.h"

#define ON_DISK GUEST_HOME "/.sbx-local"
#define STORE MOUNTS_SHARES "/local"
#define LABEL "trusted.sbx.path"

int store_open(Error *error) {
        int r = view_enter(view_bare(), error);
        if (r < 0 || access(STORE, F_OK) == 0)
                return r;
        if ((mkdir(ON_DISK, 0755) < 0 && errno != EEXIST) || mkdir(STORE, 0700) < 0 ||
            mount(ON_DISK, STORE, NULL, MS_BIND, NULL) < 0) {
                r = error_system(error, errno, "cannot set up " ON_DISK);
                rmdir(STORE);
        }
        return r;
}

char *store_entry(const char *path) {
        char digest[SHA256_DIGEST_STRING_LENGTH];
        return xasprintf(STORE "/%s", SHA256Data((const uint8_t *)path, strlen(path), digest));
}

char *store_label(const char *folder) {
        char path[PATH_MAX];
        ssize_t size = lgetxattr(folder, LABEL, path, sizeof(path));
        return size > 0 && path[0] == '/' ? must(strndup(path, (size_t)size)) : NULL;
}

char **store_list(void) {
        glob_t found = { 0 };
        glob(STORE "/*", GLOB_NOSORT, NULL, &found);
        char **paths = xcalloc(found.gl_pathc + 1, sizeof(*paths));
        for (size_t i = 0, count = 0; i < found.gl_pathc; i++)
                if ((paths[count] = store_label(found.gl_pathv[i])))
                        count++;
        globfree(&found);
        return paths;
}

void store_list_free(char **paths) {
        for (char **path = paths; *path; path++)
                free(*path);
        free(paths);
}

int store_add(const char *path, Error *error) {
        scoped_free char *entry = store_entry(path), *label = store_label(entry);
        if (label)
                return 0;

        struct stat store;
        if (stat(STORE, &store) == 0 && store.st_nlink - 2 >= LIMIT_LOCAL_FOLDERS)
                return error_set(error, EDQUOT, NULL, "%s would be one more than the %d local folders that are allowed",
                                 path, LIMIT_LOCAL_FOLDERS);
        if ((mkdir(entry, 0755) < 0 && errno != EEXIST) || chown(entry, machine_uid(), machine_gid()) < 0 ||
            lsetxattr(entry, LABEL, path, strlen(path), 0) < 0)
                return error_system(error, errno, "cannot make %s on the home disk", path);
        return 0;
}

void store_move(const char *from, const char *to) {
        scoped_free char *old = store_entry(from), *entry = store_entry(to);
        if (rename(old, entry) == 0)
                lsetxattr(entry, LABEL, to, strlen(to), 0);
}
