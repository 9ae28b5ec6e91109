#include "guest-agent/locals/cover.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/locals/store.h"
#include "guest-agent/view.h"
#include "proto/log.h"
#include "proto/path.h"

DEFINE_SCOPED(DIR, closedir);

static bool look_at(const char *path, struct statx *status) {
        return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC, STATX_TYPE, status) == 0;
}

/* A share has no block device. */
static bool is_shared_folder(const struct statx *status) {
        return S_ISDIR(status->stx_mode) && status->stx_dev_major == 0;
}

Place place_at(const char *path) {
        struct statx status;
        if (!look_at(path, &status)) {
                bool absent = errno == ENOENT;
                scoped_free char *parent = path_absolute(path, "..");
                return absent && look_at(parent, &status) && is_shared_folder(&status) ? PLACE_ABSENT : PLACE_OTHER;
        }
        if (!(status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
                return is_shared_folder(&status) ? PLACE_SHARED : PLACE_OTHER;
        scoped_free char *label = status.stx_dev_major ? store_label(path) : NULL;
        return label ? PLACE_COVERED : PLACE_OTHER;
}

bool folder_is_empty(const char *path) {
        scoped(closedir) DIR *folder = opendir(path);
        for (struct dirent *entry; folder && (entry = readdir(folder));)
                if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
                        return false;
        return folder;
}

Fit local_fit(const LocalSettings *settings, const char *path) {
        if (!settings->workspace || !path_within(path, settings->workspace) || streq(path, settings->workspace))
                return FIT_NONE;
        return patterns_fit(settings->patterns, path + strlen(settings->workspace) + 1);
}

static int cover_here(const char *path, Error *error) {
        Place place = place_at(path);
        if (place == PLACE_COVERED)
                return 0;
        if (place == PLACE_OTHER)
                return error_set(error, ENOTDIR, NULL, "%s is not a folder of the workspace", path);

        /* A mount needs a place, so the host gets an empty folder. */
        if (place == PLACE_ABSENT && mkdir(path, 0755) < 0 && errno != EEXIST)
                return error_system(error, errno, "cannot make %s", path);
        int r = store_add(path, error);
        if (r < 0) {
                if (place == PLACE_ABSENT)
                        rmdir(path);
                return r;
        }
        scoped_free char *entry = store_entry(path);
        if (mount(entry, path, NULL, MS_BIND, NULL) < 0 || mount(NULL, path, NULL, MS_PRIVATE, NULL) < 0)
                return error_system(error, errno, "cannot mount %s from the home disk", path);
        return 0;
}

/* One view is enough: a session may have been granted more than the others. */
int cover_one(const char *path, Error *error) {
        bool covered = false;
        for (View *view = view_main(); view; view = view_next(view))
                covered |= view_enter(view, error) == 0 && cover_here(path, error) == 0;
        return covered ? 0 : error_negative(error->code);
}

static void cover_all_here(const LocalSettings *settings, char *const *paths) {
        Error error;
        for (; *paths; paths++) {
                if (local_fit(settings, *paths) != FIT_EXACT) {
                        if (place_at(*paths) == PLACE_COVERED)
                                umount2(*paths, MNT_DETACH);
                } else if (cover_here(*paths, &error) < 0 && error.code != ENOTDIR && error.code != EROFS) {
                        log_warning("%s", error.message);
                }
        }
}

int cover_all(const LocalSettings *settings, Error *error) {
        scoped(store_list_free) char **paths = store_list();
        for (View *view = view_main(); view; view = view_next(view)) {
                int r = view_enter(view, error);
                if (r < 0)
                        return r;
                cover_all_here(settings, paths);
        }
        return 0;
}

int cover_remove(const char *path, Error *error) {
        scoped_free char *label = store_label(path), *above = path_absolute(path, "..");
        scoped_fd parent = open(above, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (!label || parent < 0)
                return error_set(error, EBUSY, NULL, "%s is not a local folder of the whole sandbox", path);
        if (!folder_is_empty(path))
                return error_set(error, ENOTEMPTY, NULL, "%s is not empty", path);

        /* From a view in which nothing is mounted on it, a folder can be removed, and its mounts go everywhere. */
        int r = view_enter(view_bare(), error);
        if (r == 0 && unlinkat(parent, basename(path), AT_REMOVEDIR) == 0) {
                scoped_free char *entry = store_entry(label);
                rmdir(entry);
        }
        return r;
}
