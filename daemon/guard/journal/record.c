/* Puts each change into the ledger, and asks the ledger whose a file is. A file is the sandbox's for as long as it has
 * the size and time that the sandbox left it with: once the host has changed it, it is the host's. */
#include <fcntl.h>
#include <string.h>
#include <time.h>

#include "daemon/guard/journal/journal-private.h"

/* No entry of a folder has this name. */
#define SPARE_PATH ".."

int64_t time_ns(struct timespec time) {
        return (int64_t)((uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec);
}

static LedgerMark mark_new(const Journal *journal, const struct stat *st, unsigned flags) {
        LedgerMark mark = { st->st_dev == journal->device ? 0 : st->st_dev, st->st_ino, UINT64_MAX, 0, flags };
        if (!S_ISDIR(st->st_mode)) {
                mark.size = st->st_size;
                mark.modified_ns = time_ns(st->st_mtim);
        }
        return mark;
}

const LedgerMark *mark_of(const Journal *journal, const struct stat *st) {
        LedgerMark now = mark_new(journal, st, 0);
        const LedgerMark *mark = ledger_mark(journal->ledger, now.device, now.inode);
        return mark && mark->size == now.size && mark->modified_ns == now.modified_ns ? mark : NULL;
}

bool journal_made(Journal *journal, const char *path, const struct stat *st) {
        const LedgerMark *mark = mark_of(journal, st);
        if (!mark || !(mark->flags & MARK_MADE))
                return false;
        /* A folder has no size or time of its own, and the host's next one may get the same inode. */
        return !S_ISDIR(st->st_mode) || ledger_flags(journal->ledger, path) & NODE_NEW;
}

char *journal_origin(Journal *journal, const char *path) {
        return ledger_origin(journal->ledger, path, NULL) ?: xstrdup(path);
}

bool is_hosts(const Journal *journal, const char *path, const struct stat *st) {
        scoped_free char *origin = ledger_origin(journal->ledger, path, NULL);
        return !origin && !mark_of(journal, st) && !ledger_is_incomplete(journal->ledger);
}

const char *fact_get(const Journal *journal, const char *kind, const char *subject, size_t *size) {
        scoped_free char *key = xasprintf("%s:%s", kind, subject);
        return ledger_fact(journal->ledger, key, size);
}

void fact_set(Journal *journal, const char *kind, const char *subject, const void *value, size_t size) {
        size_t old_size;
        scoped_free char *key = xasprintf("%s:%s", kind, subject);
        const char *old = ledger_fact(journal->ledger, key, &old_size);
        if (!old || old_size != size || memcmp(old, value, size) != 0)
                ledger_add(journal->ledger, &(LedgerRecord){ LEDGER_FACT, 0, key, value, size });
}

void journal_note_write(Journal *journal, const char *path, bool existed, bool exists) {
        LedgerStep step = existed ? LEDGER_WRITE : LEDGER_CREATE;
        LedgerRecord record = { exists ? step : LEDGER_REMOVE, 0, path };
        struct stat st;
        if (exists && !existed && path_stat(journal, path, &st))
                record.mark = mark_new(journal, &st, MARK_SET);
        ledger_add(journal->ledger, &record);
}

static unsigned folder_flag(const GuardEntry *entry) {
        return entry->exists && S_ISDIR(entry->status.st_mode) ? NODE_FOLDER : 0;
}

/* A file that loses its last name takes its mark with it. */
static LedgerMark mark_removal(const Journal *journal, const GuardEntry *entry) {
        bool last = entry->status.st_nlink <= 1 || S_ISDIR(entry->status.st_mode);
        return mark_new(journal, &entry->status, last ? MARK_CLEAR : 0);
}

static void record_move(Journal *journal, LedgerStep step, unsigned flags, const char *path, const char *to,
                        LedgerMark mark) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        ledger_add(journal->ledger, &(LedgerRecord){ step, flags, path, to, strlen(to) + 1, time_ns(now), mark });
}

static unsigned rename_flags(const Journal *journal, const GuardEntry *entry) {
        return folder_flag(entry) ?: mark_of(journal, &entry->status) ? NODE_OWN : 0;
}

static bool is_same_file(const GuardEntry *a, const GuardEntry *b) {
        return b->exists && a->status.st_ino == b->status.st_ino && a->status.st_dev == b->status.st_dev;
}

static void record_rename(Journal *journal, const GuardOp *op) {
        const GuardEntry *source = &op->entry, *target = &op->target;
        unsigned flags = rename_flags(journal, source);
        LedgerMark none = { 0 };
        if (is_same_file(source, target))
                return;
        if (op->flags & RENAME_EXCHANGE) {
                record_move(journal, LEDGER_RENAME, flags, source->path, SPARE_PATH, none);
                record_move(journal, LEDGER_RENAME, rename_flags(journal, target), target->path, source->path, none);
                record_move(journal, LEDGER_RENAME, flags, SPARE_PATH, target->path, none);
                return;
        }

        record_move(journal, LEDGER_RENAME, flags | (target->exists ? NODE_EXISTED : 0), source->path, target->path,
                    target->exists ? mark_removal(journal, target) : none);
        const LedgerMark *mark = mark_of(journal, &source->status);
        if (mark && journal->overwrites_precious) {
                LedgerMark heir = mark_new(journal, &source->status, mark->flags | MARK_PRECIOUS);
                ledger_add(journal->ledger, &(LedgerRecord){ LEDGER_MARK, .mark = heir });
        }
}

/* A size that the operation cannot have given the file: the host wrote to it at the same moment. */
static bool host_intervened(const GuardOp *op) {
        uint64_t before = op->entry.status.st_size, after = op->now.status.st_size;
        if (op->kind == GUARD_WRITE)
                return after < before ||
                       after > (op->file->flags & O_APPEND ? before + op->size : MAX(before, op->offset + op->size));
        return after != (op->kind == GUARD_TOUCH ? before : op->kind == GUARD_TRUNCATE ? op->size : 0);
}

static void record_write(Journal *journal, const GuardOp *op) {
        const LedgerMark *mark = mark_of(journal, &op->entry.status);
        unsigned flags = mark ? mark->flags : MARK_SET | (journal->overwrites_precious ? MARK_PRECIOUS : 0);
        if (host_intervened(op))
                flags = MARK_CLEAR;
        LedgerRecord record = { LEDGER_MARK, .mark = mark_new(journal, &op->now.status, flags) };
        if (!op->entry.unlinked && !(ledger_flags(journal->ledger, op->entry.path) & (NODE_NEW | NODE_WRITTEN))) {
                record.step = LEDGER_WRITE;
                record.path = op->entry.path;
        } else if (mark && memcmp(mark, &record.mark, sizeof *mark) == 0) {
                return;
        }
        ledger_add(journal->ledger, &record);
}

/* New times do not make a file of the host's the sandbox's. */
static void record_touch(Journal *journal, const GuardOp *op) {
        const LedgerMark *mark = mark_of(journal, &op->entry.status);
        if (mark && !mark_of(journal, &op->now.status) && !host_intervened(op))
                ledger_add(journal->ledger,
                           &(LedgerRecord){ LEDGER_MARK, .mark = mark_new(journal, &op->now.status, mark->flags) });
}

/* A new file that is not empty has been written by the host already. */
static void record_creation(Journal *journal, const GuardOp *op) {
        const struct stat *st = &op->now.status;
        bool own = op->now.exists && !(S_ISREG(st->st_mode) && st->st_size > 0);
        ledger_add(journal->ledger, &(LedgerRecord){ LEDGER_CREATE, folder_flag(&op->now), op->entry.path,
                                                     .mark = mark_new(journal, st, own ? MARK_SET | MARK_MADE : 0) });
}

void record_change(Journal *journal, const GuardOp *op) {
        const GuardEntry *entry = &op->entry;
        switch (op->kind) {
        case GUARD_CREATE:
        case GUARD_MKDIR:
        case GUARD_MKNOD:
        case GUARD_SYMLINK:
                record_creation(journal, op);
                break;
        case GUARD_OPEN:
        case GUARD_WRITE:
        case GUARD_TRUNCATE:
                if (op->kind != GUARD_OPEN || op->flags & O_TRUNC)
                        record_write(journal, op);
                break;
        case GUARD_TOUCH:
                record_touch(journal, op);
                break;
        case GUARD_CHMOD:
                if (!entry->unlinked && *entry->path && entry->status.st_mode != op->now.status.st_mode &&
                    !(ledger_flags(journal->ledger, entry->path) & (NODE_NEW | NODE_WRITTEN)))
                        ledger_add(journal->ledger, &(LedgerRecord){ LEDGER_WRITE, folder_flag(entry), entry->path });
                break;
        case GUARD_LINK:
                record_move(journal, LEDGER_LINK, 0, entry->path, op->target.path, (LedgerMark){ 0 });
                break;
        case GUARD_UNLINK:
        case GUARD_RMDIR:
                ledger_add(journal->ledger, &(LedgerRecord){ LEDGER_REMOVE, folder_flag(entry), entry->path,
                                                             .mark = mark_removal(journal, entry) });
                break;
        case GUARD_RENAME:
                record_rename(journal, op);
                break;
        default:
                break;
        }
}
