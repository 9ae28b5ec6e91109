/* Judges what an operation would cost the user. A file is precious unless the sandbox made it, git ignores it where it
 * first lay, or git has its content. Giving it new content is an edit and not a loss, but it stays precious. */
#include <fcntl.h>
#include <string.h>

#include "daemon/guard/journal/journal-private.h"

typedef enum Fate {
        FATE_REMOVED,
        FATE_MOVED,
        FATE_REPLACED,
        FATE_WRITTEN,
} Fate;

static bool is_one_of(const char *inside, const char *const *names) {
        while (*names && strcasecmp(inside, *names) != 0)
                names++;
        return *names;
}

/* Git holds a ref's lock while it removes the ref and its log. */
static bool ref_is_locked(const Repo *repo, const char *ref) {
        struct stat st;
        scoped_free char *lock = xasprintf("%s%s.lock", repo->folder, ref);
        return ends_with(ref, ".lock") || path_stat(repo->journal, lock, &st);
}

/* Git itself removes and replaces much in .git. This picks out what it never would. */
static Loss repository_loss(Repo *repo, const char *inside, bool folder, Fate fate) {
        static const char *const parts[] = { "",        "HEAD", "config",      "description", "index", "info/exclude",
                                             "objects", "refs", "packed-refs", NULL };
        static const char *const holders[] = { "modules", "worktrees", NULL };
        bool goes = fate == FATE_REMOVED || fate == FATE_MOVED;
        /* `git worktree remove` takes all of this. */
        if (repo->linked && !(folder && fate == FATE_MOVED))
                return LOSS_NONE;
        /* In another place, the git folders in these would not be known for what they are. */
        if (folder && fate == FATE_MOVED && (is_one_of(inside, holders) || path_is_below(inside, "modules")))
                return LOSS_REPOSITORY;
        /* It is empty. But without objects or refs, git no longer knows the repository. */
        if (folder && fate != FATE_MOVED)
                return goes && *inside && is_one_of(inside, parts) ? LOSS_REPOSITORY : LOSS_NONE;
        if (path_is_below(inside, "objects"))
                return objects_loss(repo, inside, folder);
        if (goes && (is_one_of(inside, parts) || (path_is_below(inside, "refs") && !ref_is_locked(repo, inside))))
                return LOSS_REPOSITORY;
        if (fate == FATE_REMOVED && path_is_below(inside, "logs") && !ref_is_locked(repo, inside + strlen("logs/")))
                return LOSS_REPOSITORY;
        return LOSS_NONE;
}

static bool is_restorable(Journal *journal, const GuardEntry *entry, const char *origin) {
        scoped_checkout checkout = checkout_above(journal, origin);
        if (!checkout.common && !checkout.outside)
                return false;
        Blobs blobs = blobs_of_file(journal, entry->path, &entry->status);
        return checkout.common ? objects_pin(checkout.common, &blobs)
                               : elsewhere_keeps(journal, checkout.outside, &blobs);
}

static bool is_ignored(Journal *journal, const GuardEntry *entry, const char *origin, int64_t moved_ns) {
        /* What the host wrote after the move belongs to its new place as well. */
        bool newer = moved_ns != 0 && time_ns(entry->status.st_mtim) > moved_ns;
        return ignore_matches(journal, origin) && (!newer || ignore_matches(journal, entry->path));
}

static bool is_precious(Journal *journal, const GuardEntry *entry) {
        const struct stat *st = &entry->status;
        const LedgerMark *mark = mark_of(journal, st);
        if ((!S_ISREG(st->st_mode) && !S_ISLNK(st->st_mode)) || (mark && !(mark->flags & MARK_PRECIOUS)))
                return false;

        int64_t moved_ns = 0;
        const char *inside;
        scoped_free char *origin = ledger_origin(journal->ledger, entry->path, &moved_ns) ?: xstrdup(entry->path);
        if (mark)
                return !is_restorable(journal, entry, origin);
        /* These two hold whole repositories, and large files. */
        if (repo_holding(journal, origin, &inside))
                return path_is_below(inside, "modules") || path_is_below(inside, "lfs");
        return !is_ignored(journal, entry, origin, moved_ns) && !is_restorable(journal, entry, origin);
}

/* A name that the sandbox added to a file which has another. */
static bool is_spare_name(const Journal *journal, const GuardEntry *entry) {
        scoped_free char *origin = ledger_origin(journal->ledger, entry->path, NULL);
        return entry->status.st_nlink > 1 && origin && ledger_flags(journal->ledger, entry->path) & NODE_NEW;
}

/* Keeps what must be known of `path` before it changes, and says what that does to a repository. */
static Loss prepare(Journal *journal, const char *path, const GuardEntry *entry, Fate fate) {
        const char *inside;
        if (!journal->is_git_folder && !strcasestr(path, ".git"))
                return LOSS_NONE;
        ignore_keep(journal, path);
        Repo *repo = repo_holding(journal, path, &inside);
        if (!repo)
                return LOSS_NONE;

        history_keep_tips(repo);
        if (!*inside || strcasecmp(inside, "index") == 0)
                repo_keep_index(repo);
        Loss loss = entry->exists ? repository_loss(repo, inside, S_ISDIR(entry->status.st_mode), fate) : LOSS_NONE;
        if (path_is_below(inside, "objects/pack"))
                objects_close(repo);
        return loss;
}

static Loss judge_write(Journal *journal, const GuardOp *op) {
        const GuardEntry *entry = &op->entry;
        Loss loss = LOSS_NONE;
        /* A write comes through a file whose opening was judged. */
        if (op->kind != GUARD_WRITE && !entry->unlinked) {
                scoped_free char *linked = entry->status.st_nlink > 1 ? journal_origin(journal, entry->path) : NULL;
                loss = prepare(journal, entry->path, entry, FATE_WRITTEN);
                if (loss == LOSS_NONE && linked)
                        loss = prepare(journal, linked, entry, FATE_WRITTEN);
        }
        if ((op->kind != GUARD_OPEN || op->flags & O_TRUNC) && !mark_of(journal, &entry->status))
                journal->overwrites_precious = is_precious(journal, entry);
        return loss;
}

/* Git puts an object or a pack over one of the same name, which then has the same content. */
static bool have_same_content(const Journal *journal, const GuardEntry *a, const GuardEntry *b) {
        git_oid ids[2];
        for (size_t i = 0; i < 2; i++) {
                const GuardEntry *entry = i ? b : a;
                scoped_free char *path = xasprintf("%s/%s", journal->guard->root_path, entry->path);
                if (!S_ISREG(entry->status.st_mode) || a->status.st_size != b->status.st_size ||
                    git_odb_hashfile(&ids[i], path, GIT_OBJECT_BLOB) < 0)
                        return false;
        }
        return git_oid_equal(&ids[0], &ids[1]);
}

static Loss judge_rename(Journal *journal, const GuardOp *op, const char **path) {
        const GuardEntry *source = &op->entry, *target = &op->target;
        bool exchange = op->flags & RENAME_EXCHANGE;
        if (S_ISDIR(source->status.st_mode)) {
                /* Such as .venv, which ignores itself. */
                scoped_free char *rules = xasprintf("%s/.gitignore", source->path);
                ignore_keep(journal, rules);
        }
        Loss moved = prepare(journal, source->path, source, FATE_MOVED);
        Loss replaced = prepare(journal, target->path, target, exchange ? FATE_MOVED : FATE_REPLACED);
        if (moved != LOSS_NONE)
                return moved;

        *path = target->path;
        if (replaced != LOSS_NONE)
                return !exchange && have_same_content(journal, source, target) ? LOSS_NONE : replaced;
        if (exchange || !target->exists || is_spare_name(journal, target) || !is_precious(journal, target))
                return LOSS_NONE;

        /* A save by rename brings new content of the sandbox's own. */
        const LedgerMark *mark = mark_of(journal, &source->status);
        journal->overwrites_precious = true;
        bool saved = mark && mark->flags == (MARK_SET | MARK_MADE) && S_ISREG(source->status.st_mode) &&
                     source->status.st_nlink == 1 && (source->status.st_size > 0 || target->status.st_size == 0);
        return saved ? LOSS_NONE : LOSS_FILE;
}

Loss loss_judge(Journal *journal, const GuardOp *op, const char **path) {
        const GuardEntry *entry = &op->entry;
        journal->overwrites_precious = false;
        *path = entry->path;
        switch (op->kind) {
        case GUARD_OPEN:
        case GUARD_WRITE:
        case GUARD_TRUNCATE:
                return judge_write(journal, op);
        case GUARD_CREATE:
        case GUARD_MKNOD:
        case GUARD_SYMLINK:
                return prepare(journal, entry->path, entry, FATE_REPLACED);
        case GUARD_LINK:
                /* Through the new name, the file can be written. */
                prepare(journal, entry->path, &op->target, FATE_WRITTEN);
                return prepare(journal, op->target.path, &op->target, FATE_REPLACED);
        case GUARD_UNLINK: {
                Loss loss = prepare(journal, entry->path, entry, FATE_REMOVED);
                if (loss == LOSS_NONE && is_precious(journal, entry) && !is_spare_name(journal, entry))
                        return LOSS_FILE;
                return loss;
        }
        case GUARD_RMDIR:
                return prepare(journal, entry->path, entry, FATE_REMOVED);
        case GUARD_RENAME:
                return judge_rename(journal, op, path);
        default:
                return LOSS_NONE;
        }
}
