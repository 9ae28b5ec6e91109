/* A sandbox can write its workspace's .git file, so that file is only a claim. What counts is the pointer back from
 * the repository, which lies outside the workspace. */
#include "client/worktree.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/path.h"

/* The path that follows `prefix` in a one-line file of `folder`, made absolute. The file could be a FIFO, a symlink
 * or huge. */
static char *read_pointer(const char *folder, const char *name, const char *prefix) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        scoped_fd fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        struct stat status;
        if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
                return NULL;

        char text[LIMIT_PATH_BYTES + 1] = "";
        ssize_t size = read(fd, text, sizeof(text) - 1);
        if (size <= 0 || size != status.st_size || memchr(text, '\0', (size_t)size))
                return NULL;
        while (size > 0 && (text[size - 1] == '\n' || text[size - 1] == '\r'))
                text[--size] = '\0';
        if (!starts_with(text, prefix))
                return NULL;

        const char *target = text + strlen(prefix);
        return target[0] == '/' ? xstrdup(target) : xasprintf("%s/%s", folder, target);
}

static bool remove_suffix(char *text, const char *suffix) {
        if (!ends_with(text, suffix))
                return false;
        text[strlen(text) - strlen(suffix)] = '\0';
        return true;
}

static bool points_back(const char *entry, const char *workspace) {
        scoped_free char *back = read_pointer(entry, "gitdir", "");
        scoped_free char *resolved = back && remove_suffix(back, "/.git") ? realpath(back, NULL) : NULL;
        return streq(resolved, workspace);
}

static bool holds(const char *folder, const char *name) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        struct stat status;
        return lstat(path, &status) == 0;
}

char *worktree_common_folder(const char *workspace) {
        scoped_free char *here = realpath(workspace, NULL);
        scoped_free char *claimed = here ? read_pointer(here, ".git", "gitdir: ") : NULL;
        scoped_free char *folder = claimed ? realpath(claimed, NULL) : NULL;
        if (!folder || path_within(folder, here) || !points_back(folder, here))
                return NULL;

        /* Taken from where COMMON/worktrees/ID is. Its `commondir` file could name any folder. */
        *strrchr(folder, '/') = '\0';
        if (!remove_suffix(folder, "/worktrees") || !holds(folder, "HEAD") || !holds(folder, "objects") ||
            !text_is_utf8(folder))
                return NULL;
        return ptr_move(&folder);
}

static bool is_granted(const json_t *sandbox, const char *folder) {
        size_t i;
        json_t *grant;
        json_array_foreach(json_object_get(sandbox, "grants"), i, grant)
                if (!json_get_string(grant, "session") && path_within(folder, text_of(grant, "path")))
                        return true;
        return false;
}

int worktree_offer(Link *link, const json_t *sandbox, bool may_ask, Error *error) {
        const char *name = text_of(sandbox, "name"), *workspace = json_get_string(sandbox, "workspace");
        scoped_free char *folder = workspace && !workspace_is_copy(sandbox) ? far_common_folder(workspace) : NULL;
        if (!folder || is_granted(sandbox, folder))
                return 0;

        say("This is a linked git worktree. Git works in the sandbox only if it can also write to %s.", folder);
        if (may_ask && user_is_present()) {
                say("That folder holds every branch, and hooks and settings that git runs on this host.");
                if (ask(false, "Grant it to %s, read-write?", name))
                        return link_call(link, "grant.add",
                                         json_pack("{ss ss sb}", "sandbox", name, "path", folder, "writable", true),
                                         NULL, error);
        }
        scoped_free char *quoted = shell_quote(folder);
        say("To grant it: sbxctl grant %s %s --rw", name, quoted);
        return 0;
}
