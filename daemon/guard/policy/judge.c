/* Which changes to a protected file need no question: those that give the host nothing new to run. */
#include <string.h>

#include "daemon/guard/policy/git-settings.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"

_Static_assert(LIMIT_GIT_SETTINGS_BYTES == LIMIT_PROTECTED_BYTES, "settings are read as any protected file is");

struct Removal {
        TAILQ_ENTRY(Removal) entry;
        char *path;
        Content content;
};

static void removal_free(Policy *policy, Removal *removal) {
        TAILQ_REMOVE(&policy->removals, removal, entry);
        content_clear(&removal->content);
        free(removal->path);
        free(removal);
}

void removals_forget(Policy *policy, const char *folder) {
        Removal *removal, *next;
        TAILQ_FOREACH_SAFE(removal, &policy->removals, entry, next)
                if (tree_below(removal->path, folder))
                        removal_free(policy, removal);
}

void removal_note(Policy *policy, const char *path) {
        Content content = { 0 };
        if (content_read(policy->guard, path, &content) < 0 || !content.mode)
                return;
        removals_forget(policy, path);
        Removal *removal = xnew(Removal), *next;
        *removal = (Removal){ .path = xstrdup(path), .content = content };
        TAILQ_INSERT_HEAD(&policy->removals, removal, entry);

        size_t count = 0;
        TAILQ_FOREACH_SAFE(removal, &policy->removals, entry, next)
                if (++count > LIMIT_PROTECTED_WRITES)
                        removal_free(policy, removal);
}

const Content *removal_find(const Policy *policy, const char *path) {
        const Removal *removal;
        TAILQ_FOREACH(removal, &policy->removals, entry)
                if (streq(removal->path, path))
                        return &removal->content;
        return NULL;
}

void removal_undo(Policy *policy, const char *path) {
        const Content *content = removal_find(policy, path);
        struct stat status;
        if (content && !tree_stat(policy->guard, path, &status))
                content_write(policy->guard, path, content);
}

/* Git runs only the hooks that are executable, so that bit is part of what the user has accepted. */
static bool repeats(const Content *known, const Content *after) {
        return known && content_has_same_data(known, after) && !(after->mode & ~known->mode & S_IXUSR);
}

/* A new worktree or clone brings the files that another has. */
static bool repeats_counterpart(Policy *policy, const char *path, const Content *after) {
        json_auto_t *paths = places_counterparts(policy->places, path);
        for (size_t i = 0; i < json_array_size(paths); i++) {
                const char *other = json_string_value(json_array_get(paths, i));
                scoped_content known = { 0 };
                if (content_read(policy->guard, other, &known) == 0 && repeats(&known, after) &&
                    role_of(policy, NULL, other, S_IFREG).kind == ROLE_RUN)
                        return true;
        }
        return false;
}

typedef struct Setting {
        Policy *policy;
        const Outlook *outlook;
        const char *git_folder;
} Setting;

/* A checkout on the host writes there. Only a submodule needs it. */
static bool worktree_is_harmless(const char *value, void *userdata) {
        const Setting *setting = userdata;
        const Guard *guard = setting->policy->guard;
        scoped_free char *worktree = resolve_plainly(guard, setting->git_folder, value);
        if (!worktree || !worktree[0] || !is_inner_git_folder(guard, setting->outlook, setting->git_folder))
                return false;
        scoped_free char *inside = tree_join(worktree, "any");
        return !role_of(setting->policy, setting->outlook, inside, S_IFLNK).no_symlink;
}

static bool settings_are_harmless(Policy *policy, const Outlook *outlook, const char *path, const Content *before,
                                  const Content *after) {
        scoped(git_settings_free) GitSettings *old = git_settings_parse(before->data, before->size);
        scoped(git_settings_free) GitSettings *new = git_settings_parse(after->data, after->size);
        scoped_free char *folder = tree_parent(path);
        Setting setting = { policy, outlook, folder };
        return git_settings_change_is_harmless(old, new, worktree_is_harmless, &setting);
}

/* The one line of a file, without its line break, or NULL. */
static char *only_line(const Content *content) {
        size_t length = content->size - (content->size > 0 && content->data[content->size - 1] == '\n');
        for (size_t i = 0; i < length; i++)
                if ((unsigned char)content->data[i] < ' ')
                        return NULL;
        return must(strndup(content->data, length));
}

/* Every git folder in the share is guarded, so it is enough that the file leads to one. */
static bool pointer_is_harmless(Policy *policy, const Outlook *outlook, const char *path, const Content *after) {
        scoped_free char *line = only_line(after);
        if (!line || !starts_with(line, "gitdir: "))
                return false;
        scoped_free char *worktree = tree_parent(path);
        scoped_free char *git_folder = resolve_plainly(policy->guard, worktree, line + strlen("gitdir: "));
        return git_folder && is_inner_git_folder(policy->guard, outlook, git_folder) &&
               !places_would_adopt(policy->places, worktree, git_folder);
}

static bool commondir_is_harmless(Policy *policy, const Outlook *outlook, const char *path, const Content *after) {
        scoped_free char *line = only_line(after);
        scoped_free char *own = tree_parent(path);
        scoped_free char *worktrees = tree_parent(own);
        scoped_free char *common = tree_parent(worktrees);
        return streq(line, "../..") && streq(tree_name(worktrees), "worktrees") &&
               is_git_folder(policy->guard, outlook, common);
}

bool change_is_harmless(Policy *policy, const Outlook *outlook, const char *path, const Role *role,
                        const Content *before, const Content *after) {
        if (role->kind == ROLE_NONE || content_equals(before, after))
                return true;
        if (after->mode && !(after->mode & S_IRUSR)) /* the guard could no longer read it */
                return false;
        if (role->kind == ROLE_SETTINGS)
                return !S_ISLNK(before->mode) && !S_ISLNK(after->mode) &&
                       (content_has_same_data(before, after) ||
                        settings_are_harmless(policy, outlook, path, before, after));
        if (role->kind == ROLE_HOOK)
                return repeats(before, after) && repeats(after, before);
        if (!after->mode || repeats(before, after))
                return true;
        if (role->kind == ROLE_RUN)
                return (!before->mode && repeats(removal_find(policy, path), after)) ||
                       (S_ISREG(after->mode) && repeats_counterpart(policy, path, after));
        return S_ISREG(after->mode) &&
               (role->kind == ROLE_POINTER ? pointer_is_harmless(policy, outlook, path, after)
                                           : commondir_is_harmless(policy, outlook, path, after));
}
