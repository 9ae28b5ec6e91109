/* The places that are protected for what some file says, and not for their names. The share is searched for their
 * sources once. After that, the working trees above a path are looked at before each change to it, and all others now
 * and then. */
#include <dirent.h>
#include <string.h>

#include "daemon/guard/policy/policy-private.h"
#include "proto/limits.h"
#include "proto/protected.h"

#define REVIEW_MS 2000

struct Places {
        Guard *guard;
        TAILQ_HEAD(, Source) sources;
        size_t count;
        uint64_t reviewed_ms; /* 0 before the search */
        bool overflowed;
};

Places *places_new(Guard *guard) {
        Places *places = xnew(Places);
        places->guard = guard;
        TAILQ_INIT(&places->sources);
        return places;
}

static void source_drop(Places *places, Source *source) {
        TAILQ_REMOVE(&places->sources, source, entry);
        places->count--;
        source_free(source);
}

/* What is `known` is not forgotten because its folder cannot be entered. */
static bool is_there(const Guard *guard, SourceKind kind, const char *path, bool known) {
        struct stat status;
        if (kind == SOURCE_SYMLINK)
                return tree_stat(guard, path, &status) && S_ISLNK(status.st_mode);
        scoped_free char *git = tree_join(path, ".git");
        bool found = tree_stat(guard, git, &status);
        if (!found && errno == EACCES)
                return known;
        return kind == SOURCE_GIT_FOLDER ? is_git_folder(guard, NULL, path) : found;
}

/* A symlink's target stays protected after the symlink has gone, since the guest may put that back. */
static void drop_vanished(Places *places) {
        Source *source, *next;
        TAILQ_FOREACH_SAFE(source, &places->sources, entry, next)
                if (source->kind != SOURCE_SYMLINK && !is_there(places->guard, source->kind, source->path, true))
                        source_drop(places, source);
}

static Source *source_find(const Places *places, SourceKind kind, const char *path) {
        Source *source;
        TAILQ_FOREACH(source, &places->sources, entry)
                if (source->kind == kind && streq(source->path, path))
                        return source;
        return NULL;
}

static void source_update(Places *places, SourceKind kind, const char *path) {
        if (!is_there(places->guard, kind, path, false))
                return;
        Source *old = source_find(places, kind, path);
        if (old && !source_is_stale(places->guard, old))
                return;
        if (!old && places->count >= LIMIT_PROTECTED_PLACES) {
                places->overflowed = true;
                return;
        }

        Source *source = source_read(places->guard, kind, path, NULL);
        if (old && source->blind) {
                source_free(source);
                return;
        }
        TAILQ_INSERT_HEAD(&places->sources, source, entry);
        places->count++;
        if (old)
                source_drop(places, old);
        for (size_t i = 0; i < source->n_symlinks; i++)
                source_update(places, SOURCE_SYMLINK, source->symlinks[i]);
}

void places_notice(Places *places, const char *path, mode_t type) {
        const char *name = tree_name(path);
        if (strcasecmp(name, ".git") == 0 || is_git_folder_sign(name) || streq(name, "config") ||
            streq(name, "config.worktree")) {
                scoped_free char *folder = tree_parent(path);
                if (name[0] == '.')
                        source_update(places, SOURCE_WORKTREE, folder);
                else if (!streq(tree_name(folder), ".git"))
                        source_update(places, SOURCE_GIT_FOLDER, folder);
        }
        if (!S_ISLNK(type))
                return;
        RoleKind kind = role_of(places->guard->policy, NULL, path, S_IFREG).kind;
        if (kind == ROLE_RUN || kind == ROLE_HOOK || protected_name_follows(path))
                source_update(places, SOURCE_SYMLINK, path);
}

static int visit(void *userdata, int parent, const char *path, unsigned char type) {
        places_notice(userdata, path, DTTOIF(type));
        const char *name = tree_name(path);
        return streq(name, "node_modules") || ends_with(path, ".git/objects") ? TREE_SKIP : 0;
}

static void review(Places *places) {
        drop_vanished(places);
        Source *source, *next;
        /* An update may replace any symlink's source, so the list is copied first. */
        size_t count = 0;
        scoped_free Source *copies = xcalloc(places->count + 1, sizeof(Source));
        TAILQ_FOREACH_SAFE(source, &places->sources, entry, next)
                copies[count++] = (Source){ .kind = source->kind, .path = xstrdup(source->path) };
        for (size_t i = 0; i < count; i++) {
                source_update(places, copies[i].kind, copies[i].path);
                free(copies[i].path);
        }
}

int places_refresh(Places *places, const char *path) {
        uint64_t now = now_monotonic_ms();
        if (!places->reviewed_ms || now - places->reviewed_ms >= REVIEW_MS) {
                if (places->reviewed_ms)
                        review(places);
                else if (!places->guard->only)
                        tree_walk(places->guard, "", LIMIT_HIDDEN_SEARCH_ENTRIES, visit, places);
                places->reviewed_ms = now_monotonic_ms();
        }

        source_update(places, SOURCE_WORKTREE, "");
        for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
                scoped_free char *folder = must(strndup(path, (size_t)(slash - path)));
                source_update(places, SOURCE_WORKTREE, folder);
        }
        return places->overflowed ? -EROFS : 0;
}

static bool is_hook_name(const char *name) {
        static const char *const starts[] = { "pre-",
                                              "post-",
                                              "p4-",
                                              "commit-msg",
                                              "prepare-commit-msg",
                                              "applypatch-msg",
                                              "update",
                                              "proc-receive",
                                              "reference-transaction",
                                              "push-to-checkout",
                                              "sendemail-validate",
                                              "fsmonitor-watchman" };
        for (size_t i = 0; i < N_ELEMENTS(starts); i++)
                if (strncasecmp(name, starts[i], strlen(starts[i])) == 0)
                        return !strpbrk(name, "./");
        return false;
}

static RoleKind place_role(const Place *place, const char *path) {
        const char *rest = tree_below(path, place->path);
        if (rest && (place->kind == PLACE_RUN || (place->kind == PLACE_HOOK_NAMES && is_hook_name(rest))))
                return ROLE_RUN;
        return rest && !rest[0] && place->kind == PLACE_SETTINGS ? ROLE_SETTINGS : ROLE_NONE;
}

void places_apply(const Places *places, const char *path, Role *role) {
        const Source *source;
        TAILQ_FOREACH(source, &places->sources, entry)
                for (const Place *place = source->places; place != source->places + source->n_places; place++) {
                        RoleKind kind = place_role(place, path);
                        if (kind == ROLE_RUN || (kind != ROLE_NONE && role->kind == ROLE_NONE))
                                *role = (Role){ .kind = kind, .no_symlink = true };
                        else if (tree_below(place->path, path))
                                *role = (Role){ .kind = role->kind,
                                                .no_symlink = true,
                                                .owner = role->kind == ROLE_NONE ? 0 : role->owner };
                }
}

bool places_hold_inode(const Places *places, const struct stat *status) {
        const Source *source;
        TAILQ_FOREACH(source, &places->sources, entry)
                for (const Place *place = source->places; place != source->places + source->n_places; place++)
                        if (place->kind == PLACE_INODE && place->device == status->st_dev &&
                            place->inode == status->st_ino)
                                return true;
        return false;
}

static bool source_forbids_move(const Source *source, const char *folder) {
        bool moves = tree_below(source->path, folder), runs = false, parted = false;
        for (const Place *place = source->places; place != source->places + source->n_places; place++) {
                bool place_moves = tree_below(place->path, folder);
                runs = runs || (place->kind != PLACE_WAY && place->kind != PLACE_INODE);
                /* A folder of hooks may go, as it may be removed. */
                parted = parted || (moves ? !place_moves : place_moves && place->kind == PLACE_WAY);
        }
        if (source->kind == SOURCE_GIT_FOLDER && moves)
                return parted || (runs && !tree_below(source->path, folder)[0]);
        return runs && parted;
}

bool places_forbid_move(const Places *places, const char *folder) {
        const Source *source;
        TAILQ_FOREACH(source, &places->sources, entry)
                if (source_forbids_move(source, folder) &&
                    (source->kind == SOURCE_SYMLINK || is_there(places->guard, source->kind, source->path, true)))
                        return true;
        return false;
}

static void path_move(char **path, const char *from, const char *to) {
        const char *rest = tree_below(*path, from);
        if (!rest)
                return;
        char *moved = tree_join(to, rest);
        free(*path);
        *path = moved;
}

void places_move(Places *places, const char *from, const char *to) {
        Source *source;
        TAILQ_FOREACH(source, &places->sources, entry) {
                if (!tree_below(source->path, from))
                        continue;
                path_move(&source->path, from, to);
                for (size_t i = 0; i < source->n_places; i++)
                        path_move(&source->places[i].path, from, to);
                source->stamp++; /* so that it is read again */
        }
}

bool places_would_adopt(Places *places, const char *worktree, const char *git_folder) {
        scoped(source_free) Source *source = source_read(places->guard, SOURCE_WORKTREE, worktree, git_folder);
        for (const Place *place = source->places; place != source->places + source->n_places; place++) {
                struct stat status;
                if (place->kind == PLACE_WAY || !tree_stat(places->guard, place->path, &status))
                        continue;
                if (role_of(places->guard->policy, NULL, place->path, status.st_mode).kind == ROLE_NONE)
                        return true;
        }
        return false;
}

json_t *places_counterparts(const Places *places, const char *path) {
        const Source *source, *own = NULL;
        TAILQ_FOREACH(source, &places->sources, entry)
                if (source->kind == SOURCE_WORKTREE && tree_below(path, source->path) &&
                    (!own || strlen(source->path) > strlen(own->path)))
                        own = source;

        json_t *paths = json_array();
        TAILQ_FOREACH(source, &places->sources, entry)
                if (own && source != own && source->kind == SOURCE_WORKTREE) {
                        scoped_free char *other = tree_join(source->path, tree_below(path, own->path));
                        json_array_append_new(paths, json_string_nocheck(other));
                }
        return paths;
}
