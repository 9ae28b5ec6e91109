/* Reading the folder's files, which may be anything that a guest can make. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"

bool path_stat(const Journal *journal, const char *path, struct stat *st) {
        scoped_fd fd = guard_open(journal->guard, path, O_PATH | O_NOFOLLOW, 0);
        return fd >= 0 && fstat(fd, st) == 0;
}

char *path_read(const Journal *journal, const char *path, size_t max, size_t *size, struct stat *st) {
        struct stat status;
        scoped_fd fd = guard_open(journal->guard, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW, 0);
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size > max)
                return NULL;

        scoped_free char *text = xcalloc(1, status.st_size + 1);
        for (off_t done = 0; done < status.st_size;) {
                ssize_t n = read(fd, text + done, status.st_size - done);
                if (n <= 0)
                        return NULL;
                done += n;
        }
        if (size)
                *size = status.st_size;
        if (st)
                *st = status;
        return ptr_move(&text);
}

json_t *path_list(const Journal *journal, const char *path) {
        json_t *names = must(json_object());
        scoped_fd fd = guard_open(journal->guard, path, O_RDONLY | O_DIRECTORY, 0);
        DIR *folder = fd >= 0 ? fdopendir(fd) : NULL;
        if (!folder)
                return names;
        fd_move(&fd);
        for (const struct dirent *entry; json_object_size(names) < LIMIT_HISTORY_OBJECTS && (entry = readdir(folder));)
                if (!streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
                        json_object_set_new_nocheck(names, entry->d_name, json_null());
        closedir(folder);
        return names;
}

const char *path_name(const char *path) {
        const char *slash = strrchr(path, '/');
        return slash ? slash + 1 : path;
}

bool path_is_below(const char *path, const char *folder) {
        size_t length = strlen(folder);
        return strncasecmp(path, folder, length) == 0 && path[length] == '/';
}
