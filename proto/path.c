#include "proto/path.h"

#include <string.h>

char *path_absolute(const char *base, const char *path) {
        scoped_free char *joined = xasprintf("%s/%s", path[0] == '/' ? "" : base, path);
        char *out = xcalloc(strlen(joined) + 2, 1), *rest = NULL;
        size_t used = 0;

        for (char *part = strtok_r(joined, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
                if (streq(part, "..")) {
                        while (used > 0 && out[--used] != '/')
                                continue;
                } else if (!streq(part, ".")) {
                        out[used++] = '/';
                        used = (size_t)(stpcpy(out + used, part) - out);
                }
        }
        if (used == 0)
                out[used++] = '/';
        out[used] = '\0';
        return out;
}

bool path_within(const char *path, const char *folder) {
        size_t length = strlen(folder);
        return streq(folder, "/") || (starts_with(path, folder) && (path[length] == '\0' || path[length] == '/'));
}
