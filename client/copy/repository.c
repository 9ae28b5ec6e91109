/* A planted pointer to another repository would send that one's history into the guest. */
#include "client/copy/repository.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "client/catalogue/catalogue-file.h"
#include "client/catalogue/untrusted.h"
#include "client/worktree.h"
#include "proto/limits.h"
#include "proto/path.h"

DEFINE_SCOPED(DIR, closedir);

static mode_t type_of(const char *folder, const char *name) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        struct stat status;
        return lstat(path, &status) < 0 ? 0 : status.st_mode & S_IFMT;
}

/* A submodule's repository names its working tree. */
static bool names_folder(git_repository *repository, const char *folder) {
        scoped(git_config_free) git_config *config = NULL;
        const char *named;
        if (git_repository_config_snapshot(&config, repository) < 0 ||
            git_config_get_string(&named, config, "core.worktree") < 0)
                return false;
        scoped_free char *path = path_absolute(git_repository_path(repository), named);
        scoped_free char *common = path_absolute("/", git_repository_commondir(repository));
        return streq(path, folder) && !path_within(common, folder);
}

int repository_open(const char *folder, git_repository **out, Error *error) {
        mode_t type = type_of(folder, ".git");
        if (!type)
                return 0;

        scoped(git_repository_free) git_repository *repository = NULL;
        if (git_libgit2_init() < 0 ||
            git_repository_open_ext(&repository, folder, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL) < 0)
                return error_git(error, "its repository cannot be read");

        scoped_free char *confirmed = worktree_common_folder(folder);
        scoped_free char *common = realpath(git_repository_commondir(repository), NULL);
        bool own = type == S_IFDIR ? !type_of(folder, ".git/commondir") && type_of(folder, ".git/objects") == S_IFDIR
                                   : (confirmed && streq(confirmed, common)) || names_folder(repository, folder);
        if (!own)
                return error_set(error, EPERM, NULL, "its .git leads to a repository that does not name this folder");
        *out = ptr_move(&repository);
        return 0;
}

git_config *repository_own_settings(git_repository *repository) {
        scoped(git_config_free) git_config *all = NULL;
        git_config *local = NULL;
        if (git_repository_config(&all, repository) == 0)
                git_config_open_level(&local, all, GIT_CONFIG_LEVEL_LOCAL);
        return local;
}

typedef struct Places {
        const char *folder;
        const char *git_folder, *work_tree; /* of the repository that is being read */
        json_t *found;
} Places;

/* Both as it is written and where it leads. */
static void add_place(const Places *places, const char *base, const char *written) {
        const char *home = getenv("HOME");
        scoped_free char *path =
                home && starts_with(written, "~/") ? path_absolute(home, written + 2) : path_absolute(base, written);
        scoped_free char *resolved = realpath(path, NULL);
        const char *both[] = { path, resolved };
        for (size_t i = 0; i < N_ELEMENTS(both); i++)
                if (both[i] && path_within(both[i], places->folder)) {
                        const char *below = both[i] + strlen(places->folder);
                        json_array_append_new(places->found, json_string_nocheck(below + (*below == '/')));
                }
}

/* A hook is often a symlink to a script of the project. */
static void add_hooks(const Places *places, const char *base, const char *written) {
        scoped_free char *path = path_absolute(base, written);
        scoped(closedir) DIR *hooks = opendir(path);
        add_place(places, base, written);
        for (const struct dirent *entry; hooks && (entry = readdir(hooks));)
                if (type_of(path, entry->d_name) == S_IFLNK)
                        add_place(places, path, entry->d_name);
}

static int consider(const git_config_entry *entry, void *userdata) {
        const Places *places = userdata;
        if (!entry->value)
                return 0;
        if (streq(entry->name, "core.hookspath"))
                add_hooks(places, places->work_tree, entry->value);
        else if (streq(entry->name, "core.fsmonitor"))
                add_place(places, places->work_tree, entry->value);
        else if (starts_with(entry->name, "include") && ends_with(entry->name, ".path"))
                add_place(places, places->git_folder, entry->value);
        return 0;
}

static void add_repository(Places *places, const char *start, unsigned flags) {
        scoped(git_repository_free) git_repository *repository = NULL;
        scoped(git_config_free) git_config *config = NULL;
        if (git_repository_open_ext(&repository, start, flags, NULL) < 0)
                return;
        places->git_folder = git_repository_commondir(repository);
        places->work_tree =
                git_repository_is_bare(repository) ? places->git_folder : git_repository_workdir(repository);
        add_hooks(places, places->git_folder, "hooks");
        if (git_repository_config_snapshot(&config, repository) == 0)
                git_config_foreach(config, consider, places);
}

/* A bare repository, or one that a .git file leads to, has any name. Its HEAD is all that a guest could not add. */
static bool has_git_head(const char *folder) {
        scoped_free char *text = NULL;
        mode_t type = type_of(folder, "HEAD");
        if (type != S_IFREG || untrusted_read(folder, "HEAD", LIMIT_PATH_BYTES, &text, NULL, &(Error){ 0 }) < 0)
                return type == S_IFLNK;
        return starts_with(text, "ref:") || strspn(text, "0123456789abcdef") >= GIT_OID_HEXSZ;
}

/* Returns whether the host has this folder. */
static bool look_into(Places *places, const char *below) {
        scoped_free char *path = path_absolute(places->folder, below);
        if (type_of(places->folder, below) != S_IFDIR)
                return false;
        if (has_git_head(path))
                json_array_append_new(places->found, json_string_nocheck(below));
        else if (type_of(path, ".git") || streq(below, "."))
                add_repository(places, path, streq(below, ".") ? 0 : GIT_REPOSITORY_OPEN_NO_SEARCH);
        return true;
}

static void look_along(Places *places, const char *path, json_t *seen) {
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
                scoped_free char *below = must(strndup(path, (size_t)(slash - path)));
                if (!json_object_get(seen, below) && !look_into(places, below))
                        return;
                json_object_set_new_nocheck(seen, below, json_true());
        }
}

json_t *repository_places(const char *folder, const Changes *changes) {
        Places places = { .folder = folder, .found = json_array() };
        json_auto_t *seen = json_object();
        scoped_free char *catalogue = catalogue_path();
        /* It may be a symlink into a repository of dotfiles, and it says what sandboxes get. */
        if (catalogue)
                add_place(&places, "/", catalogue);
        git_libgit2_init();
        look_into(&places, ".");
        for (size_t i = 0; i < changes->count; i++)
                look_along(&places, changes->at[i].path, seen);
        return places.found;
}
