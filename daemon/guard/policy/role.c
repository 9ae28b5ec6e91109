/* What a path means to the host. Git takes any folder that holds the right names for a repository, whatever it is
 * called, so a git folder is told by its content as well as by its name. The whole host path counts, since a share may
 * begin inside one. */
#include <string.h>

#include "daemon/guard/policy/policy-private.h"
#include "proto/protected.h"

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

static bool is(const char *name, const char *wanted) {
        return strcasecmp(name, wanted) == 0;
}

static bool is_one_of(const char *name, const char *const *list) {
        for (; *list; list++)
                if (is(name, *list))
                        return true;
        return false;
}

static bool holds(const Guard *guard, const Outlook *outlook, const char *folder, const char *name) {
        scoped_free char *path = tree_join(folder, name);
        const char *rest = outlook && outlook->to ? tree_below(path, outlook->to) : NULL;
        if (rest && !rest[0])
                return true;
        scoped_free char *source = rest && outlook->from ? tree_join(outlook->from, rest) : NULL;
        struct stat status;
        /* A path that is too long for the guard is not too long for git, from a folder on the way. */
        return tree_stat(guard, source ? source : path, &status) || errno == ENAMETOOLONG;
}

/* A folder that a `commondir` leads to needs no HEAD, but the guest can only lead one to a folder with `worktrees`. */
static bool looks_like_git_folder(const Guard *guard, const Outlook *outlook, const char *folder) {
        bool head = holds(guard, outlook, folder, "HEAD");
        if (head && holds(guard, outlook, folder, "commondir"))
                return true;
        return holds(guard, outlook, folder, "objects") && holds(guard, outlook, folder, "refs") &&
               (head || holds(guard, outlook, folder, "worktrees"));
}

bool is_git_folder(const Guard *guard, const Outlook *outlook, const char *path) {
        return is(tree_name(path[0] ? path : guard->host_path), ".git") || looks_like_git_folder(guard, outlook, path);
}

bool is_inner_git_folder(const Guard *guard, const Outlook *outlook, const char *path) {
        scoped_free char *above = tree_parent(path);
        for (bool direct = true; above[0]; direct = false) {
                const char *name = tree_name(above);
                bool fits = is(name, "modules") || (direct && is(name, "worktrees"));
                above[name > above ? name - above - 1 : 0] = '\0';
                if (fits && is_git_folder(guard, outlook, above))
                        return true;
        }
        return false;
}

bool is_git_folder_sign(const char *name) {
        return is_one_of(name, LIST("HEAD", "objects", "refs", "worktrees", "commondir"));
}

bool completes_git_folder(const Guard *guard, const Outlook *outlook) {
        if (!is_git_folder_sign(tree_name(outlook->to)))
                return false;
        scoped_free char *folder = tree_parent(outlook->to);
        return looks_like_git_folder(guard, outlook, folder) && !is_git_folder(guard, NULL, folder);
}

/* What the names so far say of the folder that they lead to. */
typedef enum Standing {
        STANDING_NONE,
        STANDING_GIT,
        STANDING_WORKTREES, /* each folder in it is a git folder */
        STANDING_MODULES,
        STANDING_MODULE, /* a submodule's name may have slashes, so the folders in it may be git folders too */
} Standing;

typedef struct Descent {
        const Guard *guard;
        const Outlook *outlook;
        mode_t type;
        const char *path;
        Standing standing;
        Role role;
} Descent;

/* Only these names are worth a look at their folder. */
static bool may_matter(const char *name, const char *rest, mode_t type) {
        if (is_one_of(name, LIST("hooks", "modules", "worktrees")))
                return true;
        if (S_ISLNK(type))
                return !rest[0] || is_one_of(name, LIST("objects", "refs", "logs", "info", "reftable", "rebase-merge",
                                                        "rebase-apply", "sequencer", "rr-cache", "lfs"));
        return !rest[0] && is_one_of(name, LIST("config", "config.worktree", "commondir"));
}

static size_t parent_length(const char *path, size_t length) {
        const char *slash = memrchr(path, '/', length);
        return slash ? (size_t)(slash - path) : 0;
}

static RoleKind kind_in_git_folder(const char *name, const char *rest, mode_t type) {
        if (is(name, "hooks"))
                return !strchr(rest, '/') && ends_with(rest, ".sample") ? ROLE_NONE : ROLE_HOOK;
        if (rest[0] || S_ISDIR(type))
                return ROLE_NONE;
        return is(name, "commondir")                               ? ROLE_COMMONDIR
               : is(name, "config") || is(name, "config.worktree") ? ROLE_SETTINGS
                                                                   : ROLE_NONE;
}

static Standing standing_in_git_folder(Standing standing, const char *name) {
        if (is(name, "worktrees"))
                return STANDING_WORKTREES;
        if (is(name, "modules"))
                return STANDING_MODULES;
        return standing == STANDING_MODULE && !is_one_of(name, LIST("refs", "logs", "objects")) ? STANDING_MODULE
                                                                                                : STANDING_NONE;
}

/* Takes one step down, from the folder that the first `length` bytes of the path name. Above the share that is -1. */
static void descend(Descent *descent, ssize_t length, const char *name, const char *rest) {
        Standing standing = descent->standing;
        Role *role = &descent->role;
        size_t owner = length < 0 ? 0 : (size_t)length;
        if (is(name, ".git")) {
                descent->standing = STANDING_GIT;
                role->no_symlink = true;
                if (!rest[0] && !S_ISDIR(descent->type))
                        *role = (Role){ .kind = ROLE_POINTER, .no_symlink = true, .owner = owner };
                return;
        }

        bool in_git_folder = standing == STANDING_GIT || standing == STANDING_MODULE;
        if (!in_git_folder && length >= 0 && may_matter(name, rest, descent->type)) {
                scoped_free char *folder = must(strndup(descent->path, owner));
                in_git_folder = looks_like_git_folder(descent->guard, descent->outlook, folder);
        }
        if (in_git_folder) {
                RoleKind kind = kind_in_git_folder(name, rest, descent->type);
                if (kind == ROLE_COMMONDIR)
                        owner = parent_length(descent->path, parent_length(descent->path, owner));
                *role = (Role){ .kind = kind, .no_symlink = true, .owner = owner };
        }
        descent->standing = standing == STANDING_WORKTREES ? STANDING_GIT
                            : standing == STANDING_MODULES ? STANDING_MODULE
                            : in_git_folder                ? standing_in_git_folder(standing, name)
                                                           : STANDING_NONE;
}

Role role_of(const Policy *policy, const Outlook *outlook, const char *path, mode_t type) {
        const Guard *guard = policy->guard;
        Descent descent = { .guard = guard, .outlook = outlook, .type = type, .path = path };
        scoped_free char *full = tree_join(guard->host_path, path);
        scoped_free char *names = xstrdup(full);
        ssize_t start = (ssize_t)(strlen(full) - strlen(path));

        for (char *rest = names + 1, *name; descent.role.kind == ROLE_NONE && (name = strsep(&rest, "/"));) {
                ssize_t offset = name - names - start;
                descend(&descent, offset < 0 ? -1 : offset - (offset > 0), name, rest ? full + (rest - names) : "");
        }
        Role role = descent.role;
        if (role.kind == ROLE_HOOK)
                return role;

        /* The second is for a share that itself lies in a folder of packages. */
        const char *name = protected_name(full) ?: protected_name(full + start);
        if (name)
                return (Role){ .kind = ROLE_RUN, .no_symlink = true, .owner = (size_t)MAX(name - full - start - 1, 0) };
        if (S_ISLNK(type) && (protected_name_follows(full) || protected_name_follows(path)))
                role = (Role){ .kind = role.kind, .no_symlink = true, .owner = parent_length(path, strlen(path)) };
        places_apply(policy->places, path, &role);
        return role;
}
