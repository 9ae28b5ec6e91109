#include "client/cp/place.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/portable.h"

#define SYMLINKS_MAX 40

static int refuse_at(const char *path, int code, Error *error) {
        return error_system(error, code, "%s", path);
}

/* realpath(), but the last name need not exist, and each symlink on the way is added to `symlinks`. */
static int resolve(const char *path, json_t *symlinks, char **out, Error *error) {
        scoped_free char *done = xstrdup("/"), *rest = xstrdup(path);
        for (const char *cursor = rest; *(cursor += strspn(cursor, "/"));) {
                scoped_free char *name = must(strndup(cursor, strcspn(cursor, "/")));
                scoped_free char *next = path_absolute(done, name);
                cursor += strlen(name);

                char text[LIMIT_PATH_BYTES + 1] = "";
                if (readlink(next, text, LIMIT_PATH_BYTES) < 0) {
                        if (errno != EINVAL && (errno != ENOENT || cursor[strspn(cursor, "/")]))
                                return refuse_at(next, errno, error);
                        free(done);
                        done = ptr_move(&next);
                        continue;
                }
                if (json_array_size(symlinks) == SYMLINKS_MAX)
                        return refuse_at(path, ELOOP, error);
                json_array_append_new(symlinks, json_string_nocheck(next));
                if (text[0] == '/')
                        done[1] = '\0';
                char *longer = xasprintf("%s%s", text, cursor);
                free(rest);
                cursor = rest = longer;
        }
        *out = ptr_move(&done);
        return 0;
}

/* Also one that stays in its folder, where it could lead to a git hook or a hidden file. */
static int check_sandbox(const json_t *sandbox, const json_t *symlinks, const char *resolved, Error *error) {
        size_t i;
        json_t *grant;
        json_array_foreach(json_object_get(sandbox, "grants"), i, grant) {
                const char *folder = text_of(grant, "path");
                if (!json_get_bool(grant, "writable") || folder[0] != '/')
                        continue;
                for (size_t j = 0; j < json_array_size(symlinks); j++) {
                        const char *symlink = json_string_value(json_array_get(symlinks, j));
                        if (path_within(symlink, folder))
                                return error_set(error, EACCES, "If you mean that place, name it by its real path.",
                                                 "%s is a symlink that %s could have made, and the path leads to %s",
                                                 symlink, text_of(sandbox, "name"), resolved);
                }
        }
        return 0;
}

static int check_symlinks(Link *link, const json_t *symlinks, const char *resolved, Error *error) {
        json_auto_t *sandboxes = NULL;
        int r = json_array_size(symlinks) ? link_call(link, "sandbox.list", NULL, &sandboxes, error) : 0;
        for (size_t i = 0; r == 0 && i < json_array_size(sandboxes); i++) {
                json_auto_t *sandbox = NULL;
                r = lookup_sandbox(link, text_of(json_array_get(sandboxes, i), "name"), &sandbox, error);
                if (r == 0 || r == -ENOENT)
                        r = check_sandbox(sandbox, symlinks, resolved, error);
        }
        return r;
}

/* Follows no symlink, so one that was swapped in since the check leads nowhere. */
static int open_resolved(const char *path, Error *error) {
        scoped_free char *names = xstrdup(path);
        int folder = open("/", O_WALK | O_CLOEXEC);
        char *rest;
        for (const char *name = strtok_r(names, "/", &rest); name && folder >= 0; name = strtok_r(NULL, "/", &rest)) {
                scoped_fd parent = folder;
                folder = openat(parent, name, O_WALK | O_NOFOLLOW | O_CLOEXEC);
        }
        return folder < 0 ? refuse_at(path, errno, error) : folder;
}

int place_find(Link *link, const char *path, Place **out, Error *error) {
        json_auto_t *symlinks = json_array();
        scoped_free char *resolved = NULL;
        int r = resolve(path, symlinks, &resolved, error);
        if (r < 0 || (r = check_symlinks(link, symlinks, resolved, error)) < 0)
                return r;

        struct stat status;
        bool is_folder = lstat(resolved, &status) == 0 && S_ISDIR(status.st_mode);
        scoped_free char *folder_path = path_absolute(resolved, is_folder ? "." : "..");
        int folder = open_resolved(folder_path, error);
        if (folder < 0)
                return folder;
        *out = xnew(Place);
        **out = (Place){ folder, ptr_move(&folder_path), is_folder ? NULL : xstrdup(strrchr(resolved, '/') + 1) };
        return 0;
}

void place_free(Place *place) {
        fd_close(&place->folder);
        free(place->folder_path);
        free(place->name);
        free(place);
}
