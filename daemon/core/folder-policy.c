#include "daemon/core/folder-policy.h"

#include <string.h>

#include "proto/path.h"

#define FORCE_HINT "Share a narrower folder, or add --force if you mean it."

static const char *const kernel_trees[] = { "/proc", "/sys", "/dev", "/run", NULL };

/* The ones under /usr are what /bin and its like are links to. */
static const char *const system_folders[] = {
        "/",     "/bin", "/boot", "/etc", "/home",    "/lib",     "/lib32",     "/lib64",    "/libx32", "/opt",
        "/sbin", "/tmp", "/usr",  "/var", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/sbin", NULL,
};

/* Below a home folder: all that is in these holds keys, or is run by the owner's own programs. */
static const char *const private_trees[] = {
        ".azure",
        ".claude",
        ".codex",
        ".config",
        ".docker",
        ".gemini",
        ".kube",
        ".mozilla",
        ".pki",
        ".local/bin",
        ".password-store",
        ".local/share/keyrings",
        ".terraform.d",
        ".thunderbird",
        ".local/share/kwalletd",
        ".local/share/applications",
        ".var/app",
        NULL,
};

/* These hold credentials at their top, and harmless caches below. */
static const char *const private_folders[] = { ".cargo", ".gem", ".gradle", ".m2", NULL };

/* Wherever they are, since a home folder often only links to them. */
static const char *const private_names[] = { "/.aws/", "/.gnupg/", "/.ssh/", NULL };

static int check_never(const FolderPolicy *policy, const char *path, Error *error) {
        bool system = strv_contains(system_folders, path);
        for (const char *const *tree = kernel_trees; *tree; tree++)
                system |= path_within(path, *tree);
        if (system)
                return error_set(error, EACCES, "Share a narrower folder, or a copy of what is needed.",
                                 "%s is a system folder, which is never shared", path);

        for (const char *const *own = policy->own_folders; *own; own++)
                if (path_within(path, *own) || path_within(*own, path))
                        return error_set(error, EACCES, "Share another folder.",
                                         "%s overlaps sbxd's own folder %s, which is never shared", path, *own);
        return 0;
}

static bool is_private_in(const char *home, const char *path) {
        for (const char *const *name = private_trees; *name; name++) {
                scoped_free char *tree = path_absolute(home, *name);
                if (path_within(path, tree) || path_within(tree, path))
                        return true;
        }
        for (const char *const *name = private_folders; *name; name++) {
                scoped_free char *folder = path_absolute(home, *name);
                if (streq(path, folder))
                        return true;
        }
        return false;
}

/* The home folder that `path` is in by convention, whoever's it is, or NULL. */
static char *conventional_home(const char *path) {
        if (path_within(path, "/root"))
                return xstrdup("/root");
        if (!starts_with(path, "/home/"))
                return NULL;
        return xasprintf("%.*s", (int)(strlen("/home/") + strcspn(path + strlen("/home/"), "/")), path);
}

int folder_policy_check(const FolderPolicy *policy, const char *path, Error *error) {
        int r = check_never(policy, path, error);
        if (r < 0)
                return r;

        scoped_free char *conventional = conventional_home(path), *slashed = xasprintf("%s/", path);
        const char *homes[] = { policy->home, conventional };
        bool sensitive = false;
        for (size_t i = 0; i < N_ELEMENTS(homes); i++) {
                if (homes[i] && path_within(homes[i], path))
                        return error_set(error, EPERM, FORCE_HINT,
                                         "%s %s a home folder, with all its keys and settings", path,
                                         streq(homes[i], path) ? "is" : "contains");
                sensitive |= homes[i] && is_private_in(homes[i], path);
        }
        for (const char *const *name = private_names; *name; name++)
                sensitive |= strstr(slashed, *name) != NULL;
        if (sensitive)
                return error_set(error, EPERM, FORCE_HINT, "%s is a place for keys or personal settings", path);
        return 0;
}

/* Such as ~/.netrc, ~/.bashrc and ~/.cargo/credentials.toml. */
static bool is_personal_file(const char *home, const char *path) {
        scoped_free char *parent = path_absolute(path, "..");
        for (const char *const *name = private_folders; *name; name++) {
                scoped_free char *folder = path_absolute(home, *name);
                if (streq(parent, folder))
                        return true;
        }
        return streq(parent, home) && strrchr(path, '/')[1] == '.';
}

int file_policy_check(const FolderPolicy *policy, const char *path, Error *error) {
        int r = folder_policy_check(policy, path, error);
        scoped_free char *conventional = conventional_home(path);
        if (r == 0 && ((policy->home && is_personal_file(policy->home, path)) ||
                       (conventional && is_personal_file(conventional, path))))
                return error_set(error, EPERM, "Share a copy of what is needed, or add --force if you mean it.",
                                 "%s is a file for keys or personal settings", path);
        return r;
}
