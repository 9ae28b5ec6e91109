#include "guest-agent/etc.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "proto/io.h"

#define RESERVE AGENT_STATE "/reserve"
#define RESERVE_BYTES (4 * MIB)

static const char *line_next(const char *line) {
        const char *end = strchrnul(line, '\n');
        return *end ? end + 1 : end;
}

bool lines_contain(const char *text, const char *prefix) {
        for (; *text; text = line_next(text))
                if (starts_with(text, prefix))
                        return true;
        return false;
}

char *lines_replace(const char *text, const char *key, const char *line, bool first) {
        scoped_free char *others = xcalloc(strlen(text) + 2, 1);
        char *end = others;
        for (; *text; text = line_next(text))
                if (!starts_with(text, key)) {
                        end = mempcpy(end, text, strcspn(text, "\n"));
                        *end++ = '\n';
                }
        return xasprintf("%s%s", first ? line : others, first ? others : line);
}

void parents_make(const char *path) {
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
                scoped_free char *parent = must(strndup(path, (size_t)(slash - path)));
                mkdir(parent, 0755);
        }
}

void etc_reserve_room(void) {
        /* Never written, so it takes no room on the host. On a full disk it gets what there is. */
        scoped_fd fd = open(RESERVE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd >= 0)
                fallocate(fd, 0, 0, RESERVE_BYTES);
}

int etc_write(const char *path, const void *data, size_t size, mode_t mode, Error *error) {
        scoped_free char *old = NULL;
        size_t old_size;
        if (file_read(path, size, &old, &old_size, NULL) == 0 && old_size == size && memcmp(old, data, size) == 0)
                return 0;

        struct stat status = { .st_mode = mode };
        stat(path, &status);
        int r = file_replace(path, data, size, status.st_mode & ALLPERMS, error);
        if (r == -ENOSPC && unlink(RESERVE) == 0)
                r = file_replace(path, data, size, status.st_mode & ALLPERMS, error);
        if (r == 0 && chown(path, status.st_uid, status.st_gid) < 0)
                return error_system(error, errno, "cannot keep the owner of %s", path);
        return r;
}

int entry_install(const Entry *entry, Error *error) {
        scoped_free char *old = NULL;
        int r = file_read(entry->path, ETC_FILE_BYTES_MAX, &old, NULL, error);
        if (r < 0 && r != -ENOENT)
                return r;
        if (old && lines_contain(old, entry->enough))
                return 0;

        scoped_free char *text = lines_replace(old ? old : "", entry->key, entry->line, entry->first);
        return etc_write(entry->path, text, strlen(text), entry->mode, error);
}
