/* Finds the host's git folders in the share: each `.git`, those of submodules and linked worktrees inside one, and the
 * share itself if it is one. Only what the sandbox cannot have made, moved or rewritten is believed. */
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "proto/limits.h"
#include "proto/path.h"

#define POINTER_PREFIX "gitdir: "

static void repo_free(Repo *repo) {
        TAILQ_REMOVE(&repo->journal->repos, repo, link);
        repo->journal->n_repos--;
        git_index_free(repo->index);
        objects_close(repo);
        history_free(repo);
        free(repo->folder);
        free(repo);
}

bool is_hosts_git(const Journal *journal, const char *path, struct stat *st) {
        unsigned flags = ledger_flags(journal->ledger, path);
        return path_stat(journal, path, st) && !(flags & NODE_NEW && mark_of(journal, st));
}

char *repo_path(const Repo *repo, const char *inside) {
        return xasprintf("%s%s", repo->folder, inside);
}

/* Whether the name was in its folder before the sandbox came. The folder may have moved. */
static bool was_there(Journal *journal, const char *path) {
        struct stat st;
        if (!path_stat(journal, path, &st) ||
            (ledger_flags(journal->ledger, path) & (NODE_NEW | NODE_EXISTED)) == NODE_NEW)
                return false;
        const char *name = path_name(path);
        scoped_free char *folder = must(strndup(path, name - path - (name > path)));
        scoped_free char *folder_origin = journal_origin(journal, folder), *origin = journal_origin(journal, path);
        scoped_free char *expected = xasprintf("%s%s%s", folder_origin, *folder_origin ? "/" : "", name);
        return streq(origin, expected);
}

bool share_is_git_folder(Journal *journal) {
        return !journal->guard->only &&
               (streq(path_name(journal->guard->host_path), ".git") ||
                (was_there(journal, "objects") && was_there(journal, "refs") && was_there(journal, "HEAD")));
}

/* `folder` has no final slash. */
static Repo *repo_get(Journal *journal, const char *folder, bool linked) {
        scoped_free char *wanted = xasprintf("%s%s", folder, *folder ? "/" : "");
        Repo *repo;
        TAILQ_FOREACH(repo, &journal->repos, link)
                if (streq(repo->folder, wanted))
                        break;
        if (repo) {
                TAILQ_REMOVE(&journal->repos, repo, link);
        } else {
                if (journal->n_repos == LIMIT_OPEN_REPOSITORIES)
                        repo_free(TAILQ_LAST(&journal->repos, RepoList));
                repo = xnew(Repo);
                repo->journal = journal;
                repo->folder = ptr_move(&wanted);
                journal->n_repos++;
        }
        repo->linked = linked;
        TAILQ_INSERT_HEAD(&journal->repos, repo, link);
        return repo;
}

static bool is_hosts_folder(const Journal *journal, const char *path) {
        struct stat st;
        return is_hosts_git(journal, path, &st) && S_ISDIR(st.st_mode);
}

/* A bare repository may have its working trees inside it, so not all that it holds is git's. */
static bool starts_with_gits_name(const char *path) {
        static const char *const names[] = { "",     "HEAD",        "config",  "description", "index",
                                             "info", "packed-refs", "objects", "refs",        "logs",
                                             "lfs",  "worktrees",   "modules" };
        size_t length = strcspn(path, "/");
        for (size_t i = 0; i < N_ELEMENTS(names); i++)
                if (strlen(names[i]) == length && strncasecmp(path, names[i], length) == 0)
                        return true;
        return false;
}

static Repo *outer_repo_holding(Journal *journal, const char *path, const char **inside) {
        *inside = path;
        if (journal->is_git_folder && starts_with_gits_name(path))
                return repo_get(journal, "", false);
        /* The folder may be case-insensitive. */
        for (const char *git = path; (git = strcasestr(git, ".git")); git++) {
                if ((git > path && git[-1] != '/') || (git[4] && git[4] != '/'))
                        continue;
                scoped_free char *folder = xasprintf("%.*s.git", (int)(git - path), path);
                *inside = git + (git[4] ? 5 : 4);
                if (is_hosts_folder(journal, folder))
                        return repo_get(journal, folder, false);
        }
        return NULL;
}

static bool is_module(Journal *journal, const char *folder) {
        struct stat st;
        scoped_free char *head = xasprintf("%s/HEAD", folder), *objects = xasprintf("%s/objects", folder);
        return path_stat(journal, head, &st) && was_there(journal, objects);
}

/* The git folder of a submodule, whose name may have slashes, or of a linked worktree. */
static Repo *inner_repo_holding(Journal *journal, const char *path, const char **inside) {
        bool linked = path_is_below(*inside, "worktrees");
        if (!linked && !path_is_below(*inside, "modules"))
                return NULL;
        for (const char *end = strchr(*inside, '/'); *end;) {
                end = strchrnul(end + 1, '/');
                scoped_free char *folder = must(strndup(path, end - path));
                if (linked ? is_hosts_folder(journal, folder) : is_module(journal, folder)) {
                        *inside = end + (*end == '/');
                        return repo_get(journal, folder, linked);
                }
                if (linked)
                        break;
        }
        return NULL;
}

Repo *repo_holding(Journal *journal, const char *path, const char **inside) {
        Repo *repo = outer_repo_holding(journal, path, inside);
        for (Repo *inner; repo && (inner = inner_repo_holding(journal, path, inside));)
                repo = inner;
        return repo;
}

static Repo *repo_at(Journal *journal, const char *folder) {
        const char *inside;
        Repo *repo = repo_holding(journal, folder, &inside);
        return repo && !*inside ? repo : NULL;
}

Checkout checkout_of(Journal *journal, const char *git_folder) {
        Repo *own = repo_at(journal, git_folder);
        if (!own || !own->linked)
                return (Checkout){ .own = own, .common = own };

        /* Taken from where COMMON/worktrees/NAME is, as the policy allows no other `commondir`. */
        size_t length = path_name(git_folder) - git_folder - strlen("worktrees/");
        scoped_free char *folder = must(strndup(git_folder, length - (length > 0)));
        return (Checkout){ .own = own, .common = repo_get(journal, folder, false) };
}

/* The host path that a `.git` file of the host's leads to, or NULL. */
static char *pointer_read(Journal *journal, const char *path) {
        struct stat st;
        scoped_free char *text = path_read(journal, path, LIMIT_PATH_BYTES, NULL, &st);
        /* What the guard rewrote for the sandbox has no mark. */
        if (!text || !starts_with(text, POINTER_PREFIX) || !is_hosts(journal, path, &st) ||
            ledger_flags(journal->ledger, path) & (NODE_NEW | NODE_WRITTEN))
                return NULL;
        text[strcspn(text, "\r\n")] = '\0';
        scoped_free char *folder = xasprintf("%s/%s/..", journal->guard->host_path, path);
        return path_absolute(folder, text + strlen(POINTER_PREFIX));
}

static Checkout checkout_at(Journal *journal, const char *git) {
        struct stat st;
        if (!is_hosts_git(journal, git, &st))
                return (Checkout){ 0 };
        if (S_ISDIR(st.st_mode))
                return checkout_of(journal, git);

        const char *share = journal->guard->host_path;
        scoped_free char *target = pointer_read(journal, git);
        if (!target || !path_within(target, share))
                return (Checkout){ .outside = ptr_move(&target) };
        return checkout_of(journal, target + strlen(share) + !streq(target, share));
}

Checkout checkout_above(Journal *journal, const char *path) {
        for (size_t length = strlen(path); length-- > 0;) {
                if (length > 0 && path[length - 1] != '/')
                        continue;
                scoped_free char *git = xasprintf("%.*s.git", (int)length, path);
                Checkout checkout = checkout_at(journal, git);
                checkout.top_length = length;
                if (checkout.own || checkout.outside)
                        return checkout;
        }
        return (Checkout){ 0 };
}

void checkout_clear(Checkout *checkout) {
        free(checkout->outside);
}
