/* Finds the places that one repository or symlink makes the host run or read as settings: the folder of core.hooksPath,
 * included files, and whatever hooks are linked to. It works on host paths, as git does, and keeps what falls in the
 * share. What lies outside cannot be read here. */
#include <dirent.h>
#include <string.h>

#include "daemon/guard/policy/git-settings.h"
#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/protected.h"

#define SYMLINKS_MAX 40 /* as in the kernel */

typedef struct Reading {
        const Guard *guard;
        Source *source;
        char *git_folder; /* a host path, as those below */
        char *worktree;   /* or NULL */
        unsigned includes;
} Reading;

static const char *in_share(const Guard *guard, const char *host_path) {
        return path_within(host_path, guard->host_path) ? tree_below(host_path, guard->host_path) : NULL;
}

static void list_add(char ***list, size_t *count, const char *path) {
        *list = xreallocarray(*list, *count + 1, sizeof(char *));
        (*list)[(*count)++] = xstrdup(path);
}

static uint64_t stamp_add(const Guard *guard, uint64_t stamp, const char *path) {
        struct stat status;
        tree_stat(guard, path, &status);
        /* A `.git` folder changes with every command. */
        bool timed = !S_ISDIR(status.st_mode) || !streq(tree_name(path), ".git");
        uint64_t facts[] = { status.st_ino, timed ? (uint64_t)status.st_size : 0,
                             timed ? (uint64_t)status.st_ctim.tv_sec : 0,
                             timed ? (uint64_t)status.st_ctim.tv_nsec : 0 };
        for (size_t i = 0; i < N_ELEMENTS(facts); i++)
                stamp = (stamp ^ facts[i]) * UINT64_C(0x100000001b3);
        return stamp;
}

static void input_add(Reading *reading, const char *path) {
        Source *source = reading->source;
        list_add(&source->inputs, &source->n_inputs, path);
        source->stamp = stamp_add(reading->guard, source->stamp, path);
}

bool source_is_stale(const Guard *guard, const Source *source) {
        uint64_t stamp = 0;
        for (size_t i = 0; i < source->n_inputs; i++)
                stamp = stamp_add(guard, stamp, source->inputs[i]);
        return stamp != source->stamp;
}

static void place_append(Source *source, Place place) {
        source->places = xreallocarray(source->places, source->n_places + 1, sizeof(Place));
        source->places[source->n_places++] = place;
}

static void place_add(Reading *reading, PlaceKind kind, const char *host_path) {
        const char *path = in_share(reading->guard, host_path);
        if (!path || protected_name(host_path))
                return;
        if (kind == PLACE_RUN && (tree_below(reading->source->path, path) ||
                                  (reading->git_folder && path_within(reading->git_folder, host_path))))
                kind = PLACE_HOOK_NAMES;
        place_append(reading->source, (Place){ .kind = kind, .path = xstrdup(path) });
}

/* Follows `text` from `folder` and returns the host path where it ends. Each spelling on the way becomes a place, so
 * that none of its symlinks can be swapped for a folder. */
static char *follow(Reading *reading, PlaceKind kind, const char *folder, const char *text) {
        scoped_free char *done = xstrdup(text[0] == '/' ? "/" : folder);
        scoped_free char *todo = xstrdup(text);
        unsigned symlinks = 0;
        for (char *rest = todo, *name; (name = strsep(&rest, "/"));) {
                scoped_free char *step = path_absolute(done, name[0] ? name : ".");
                const char *path = in_share(reading->guard, step);
                struct stat status;
                scoped_content link = { 0 };
                if (!path || !tree_stat(reading->guard, path, &status) || !S_ISLNK(status.st_mode) ||
                    ++symlinks > SYMLINKS_MAX || content_read(reading->guard, path, &link) < 0 || !S_ISLNK(link.mode)) {
                        free(done);
                        done = ptr_move(&step);
                        continue;
                }
                input_add(reading, path);
                scoped_free char *spelling = xasprintf("%s/%s", step, rest ? rest : "");
                scoped_free char *folded = path_absolute("/", spelling);
                place_add(reading, kind, folded);

                char *remaining = xasprintf("%s/%s", link.data, rest ? rest : "");
                free(todo);
                rest = todo = remaining;
                if (link.data[0] == '/')
                        done[1] = '\0';
        }
        return ptr_move(&done);
}

static int visit_hook(void *userdata, int parent, const char *path, unsigned char type) {
        Reading *reading = userdata;
        Source *source = reading->source;
        struct stat status;
        if (type == DT_LNK)
                list_add(&source->symlinks, &source->n_symlinks, path);
        else if (type == DT_REG && !ends_with(path, ".sample") && tree_stat(reading->guard, path, &status) &&
                 status.st_nlink > 1)
                place_append(source, (Place){ PLACE_INODE, xstrdup(path), status.st_dev, status.st_ino });
        return TREE_SKIP;
}

static void hooks_search(Reading *reading, const char *host_path) {
        const char *path = in_share(reading->guard, host_path);
        if (!path || tree_below(reading->source->path, path))
                return;
        input_add(reading, path);
        if (tree_walk(reading->guard, path, LIMIT_PROTECTED_PLACES, visit_hook, reading) == -EACCES)
                reading->source->blind = true;
}

static void hooks_add(Reading *reading, const char *folder, const char *text) {
        scoped_free char *hooks = follow(reading, PLACE_RUN, folder, text);
        place_add(reading, PLACE_RUN, hooks);
        hooks_search(reading, hooks);
        /* husky's hooks in `_` run the files of the same names beside it. */
        if (ends_with(hooks, "/_")) {
                scoped_free char *beside = path_absolute(hooks, "..");
                place_add(reading, PLACE_RUN, beside);
                hooks_search(reading, beside);
        }
}

/* The guard does not know the home folder, so it tries each folder above the share. */
static void for_each_meaning(Reading *reading, const char *folder, const char *text,
                             void (*use)(Reading *reading, const char *folder, const char *text)) {
        if (text[0] != '~' || !strchr(text, '/')) {
                use(reading, folder, text);
                return;
        }
        const char *share = reading->guard->host_path;
        for (const char *slash = share; (slash = strchr(slash + 1, '/'));) {
                scoped_free char *home = must(strndup(share, (size_t)(slash - share)));
                scoped_free char *whole = path_absolute(home, strchr(text, '/') + 1);
                if (in_share(reading->guard, whole))
                        use(reading, home, strchr(text, '/') + 1);
        }
}

/* When the settings cannot be known, any file might be a hook. */
static void give_up(Reading *reading) {
        place_append(reading->source, (Place){ .kind = PLACE_RUN, .path = xstrdup(reading->source->path) });
}

static bool input_read(Reading *reading, const char *path, Content *content) {
        input_add(reading, path);
        int r = content_read(reading->guard, path, content);
        if (r == -EACCES)
                reading->source->blind = true;
        if (r == -EACCES || r == -EFBIG)
                give_up(reading);
        return r == 0 && content->mode;
}

static void include_add(Reading *reading, const char *folder, const char *text);

static void setting_use(Reading *reading, const char *folder, const GitSetting *setting) {
        bool core = streq(setting->section, "core") && !setting->subsection;
        if (!setting->value || !setting->value[0])
                return;
        if (core && streq(setting->name, "hookspath")) {
                /* The hooks of a push, and all of a bare repository's, run in the git folder. */
                if (reading->worktree)
                        for_each_meaning(reading, reading->worktree, setting->value, hooks_add);
                if (!reading->worktree || !strchr("/~", setting->value[0]))
                        for_each_meaning(reading, reading->git_folder, setting->value, hooks_add);
        } else if (core && streq(setting->name, "worktree")) {
                scoped_free char *worktree = follow(reading, PLACE_WAY, reading->git_folder, setting->value);
                place_add(reading, PLACE_WAY, worktree);
        } else if (streq(setting->name, "path") &&
                   (streq(setting->section, "include") || streq(setting->section, "includeif")))
                for_each_meaning(reading, folder, setting->value, include_add);
}

static void settings_read(Reading *reading, const char *folder, const char *text, bool included) {
        scoped_free char *named = path_absolute(folder, text);
        scoped_free char *file = follow(reading, PLACE_SETTINGS, folder, text);
        const char *path = in_share(reading->guard, file);
        if (!path)
                return;
        if (included || !streq(named, file))
                place_add(reading, PLACE_SETTINGS, file);

        scoped_content content = { 0 };
        if (!input_read(reading, path, &content))
                return;
        scoped(git_settings_free) GitSettings *settings = git_settings_parse(content.data, content.size);
        scoped_free char *beside = path_absolute(named, "..");
        for (size_t i = 0; i < settings->count; i++)
                setting_use(reading, beside, &settings->at[i]);
}

static void include_add(Reading *reading, const char *folder, const char *text) {
        if (++reading->includes <= LIMIT_GIT_INCLUDES)
                settings_read(reading, folder, text, true);
        else if (reading->includes == LIMIT_GIT_INCLUDES + 1)
                give_up(reading);
}

/* Where the one line of a `.git` or `commondir` file leads, or NULL. */
static char *pointer_follow(Reading *reading, const char *folder, const char *name, const char *prefix) {
        scoped_free char *file = path_absolute(folder, name);
        const char *path = in_share(reading->guard, file);
        scoped_content content = { 0 };
        if (!path || !input_read(reading, path, &content))
                return NULL;
        if (S_ISLNK(content.mode))
                prefix = "";
        while (content.size > 0 && strchr("\r\n", content.data[content.size - 1]))
                content.data[--content.size] = '\0';
        return starts_with(content.data, prefix) ? follow(reading, PLACE_WAY, folder, content.data + strlen(prefix))
                                                 : NULL;
}

static void repository_read(Reading *reading) {
        const char *git_folder = reading->git_folder;
        scoped_free char *common = pointer_follow(reading, git_folder, "commondir", "");
        scoped_free char *above = path_absolute(git_folder, "..");
        if (!common) /* Git writes a new worktree's `commondir` last. */
                common = path_absolute(git_folder, ends_with(above, "/worktrees") ? "../.." : ".");

        place_add(reading, PLACE_WAY, git_folder);
        if (!streq(common, git_folder)) {
                place_add(reading, PLACE_WAY, common);
                settings_read(reading, git_folder, "config", false);
        }
        settings_read(reading, common, "config", false);
        settings_read(reading, git_folder, "config.worktree", false);

        scoped_free char *named = path_absolute(common, "hooks");
        scoped_free char *hooks = follow(reading, PLACE_RUN, common, "hooks");
        if (!streq(hooks, named))
                place_add(reading, PLACE_RUN, hooks);
        hooks_search(reading, hooks);
}

Source *source_read(const Guard *guard, SourceKind kind, const char *path, const char *git_folder) {
        Source *source = xnew(Source);
        *source = (Source){ .kind = kind, .path = xstrdup(path) };
        Reading reading = { .guard = guard, .source = source };
        scoped_free char *here = tree_join(guard->host_path, path);
        if (kind == SOURCE_SYMLINK) {
                scoped_free char *folder = path_absolute(here, "..");
                scoped_free char *target = follow(&reading, PLACE_RUN, folder, tree_name(path));
                place_add(&reading, PLACE_RUN, target);
                return source;
        }

        if (kind == SOURCE_WORKTREE) {
                reading.worktree = here;
                reading.git_folder = git_folder ? tree_join(guard->host_path, git_folder)
                                                : pointer_follow(&reading, here, ".git", "gitdir: ");
        }
        if (!reading.git_folder)
                reading.git_folder = path_absolute(here, kind == SOURCE_WORKTREE ? ".git" : ".");
        repository_read(&reading);
        free(reading.git_folder);
        return source;
}

void source_free(Source *source) {
        if (!source)
                return;
        for (size_t i = 0; i < source->n_places; i++)
                free(source->places[i].path);
        for (size_t i = 0; i < source->n_inputs; i++)
                free(source->inputs[i]);
        for (size_t i = 0; i < source->n_symlinks; i++)
                free(source->symlinks[i]);
        free(source->places);
        free(source->inputs);
        free(source->symlinks);
        free(source->path);
        free(source);
}

char *resolve_plainly(const Guard *guard, const char *folder, const char *text) {
        /* After a name, ".." would depend on whether that name is a symlink. */
        const char *names = text;
        while (starts_with(names, "../"))
                names += 3;
        scoped_free char *framed = xasprintf("/%s/", names);
        if (!text[0] || (strstr(framed, "/../") && !streq(names, "..")))
                return NULL;

        scoped_free char *base = tree_join(guard->host_path, folder);
        scoped_free char *target = path_absolute(base, text);
        scoped_free char *way = xstrdup(in_share(guard, target));
        if (!way)
                return NULL;
        for (char *slash = way + strlen(way); slash; slash = strrchr(way, '/')) {
                struct stat status;
                *slash = '\0';
                if (tree_stat(guard, way, &status) ? !S_ISDIR(status.st_mode) : errno != ENOENT)
                        return NULL;
        }
        return xstrdup(in_share(guard, target));
}
