#include "daemon/host/files.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int files_make_folder(const char *path, mode_t mode, Error *error) {
        if ((mkdir(path, mode) < 0 && errno != EEXIST) || chmod(path, mode) < 0)
                return error_system(error, errno, "cannot make the folder %s", path);
        return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
        return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int files_remove_tree(const char *path, Error *error) {
        if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT)
                return error_system(error, errno, "cannot remove %s", path);
        return 0;
}

void files_remove_matching(const char *folder, const char *pattern) {
        DIR *listing = opendir(folder);
        if (!listing)
                return;
        for (const struct dirent *entry; (entry = readdir(listing));)
                if (fnmatch(pattern, entry->d_name, FNM_PERIOD) == 0) {
                        scoped_free char *path = xasprintf("%s/%s", folder, entry->d_name);
                        files_remove_tree(path, NULL);
                }
        closedir(listing);
}

int files_sync(const char *path) {
        scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd < 0 ? -1 : fsync(fd);
}

bool id_is_valid(const char *id) {
        return strlen(id) == ID_SIZE - 1 && strspn(id, "0123456789abcdef") == ID_SIZE - 1;
}

int files_list_ids(const char *folder, char (**ids)[ID_SIZE], size_t *count, Error *error) {
        DIR *listing = opendir(folder);
        if (!listing && errno != ENOENT)
                return error_system(error, errno, "cannot list %s", folder);

        *ids = NULL;
        *count = 0;
        if (!listing)
                return 0;
        for (const struct dirent *entry; (entry = readdir(listing));) {
                if (!id_is_valid(entry->d_name))
                        continue;
                *ids = xreallocarray(*ids, *count + 1, ID_SIZE);
                memcpy((*ids)[(*count)++], entry->d_name, ID_SIZE);
        }
        closedir(listing);
        return 0;
}

char *fd_read_tail(int fd, size_t max) {
        char *text = xcalloc(max + 1, 1);
        struct stat status;
        if (fstat(fd, &status) < 0)
                return text;

        ssize_t size = pread(fd, text, max, MAX(status.st_size - (off_t)max, 0));
        size_t used = 0;
        for (ssize_t i = 0; i < size; i++)
                if (text[i] != '\0')
                        text[used++] = text[i];
        while (used > 0 && isspace((unsigned char)text[used - 1]))
                used--;
        text[used] = '\0';
        return text;
}

char *file_read_tail(const char *path, size_t max) {
        scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        return fd < 0 ? xstrdup("") : fd_read_tail(fd, max);
}

bool fd_wait_readable(int fd, unsigned timeout_ms) {
        uint64_t deadline = now_monotonic_ms() + timeout_ms;
        for (;;) {
                uint64_t now = now_monotonic_ms();
                int r = poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
                             now < deadline ? (int)(deadline - now) : 0);
                if (r >= 0 || errno != EINTR)
                        return r > 0;
        }
}
