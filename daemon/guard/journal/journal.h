/* The journal of one share: it remembers what the sandbox made, changed and deleted, sums up reads and writes for the
 * audit log, and tells which deletions must be put to the monitor. Paths are below the share, with no leading slash.
 *
 * For each operation: journal_judge() once the policy has allowed it, then do it, then journal_record() if it worked. */
#pragma once

#include <sys/stat.h>

#include "daemon/guard/link/link.h"

typedef struct Journal Journal;

typedef enum JournalAction {
        JOURNAL_READ,   /* an open for reading; needs no judging */
        JOURNAL_CREATE, /* a new file, folder, symlink or node */
        JOURNAL_OPEN,   /* an open of an existing file for writing, without O_TRUNC; needs no recording */
        JOURNAL_WRITE,  /* write, truncate, O_TRUNC, fallocate, copy_file_range, or a new modification time */
        JOURNAL_CHMOD,
        JOURNAL_LINK,
        JOURNAL_RENAME,
        JOURNAL_EXCHANGE,
        JOURNAL_REMOVE, /* unlink or rmdir */
} JournalAction;

typedef struct JournalOp {
        JournalAction action;
        const char *path;            /* NULL for an open file that has lost its name */
        const char *target;          /* LINK, RENAME, EXCHANGE: the new path */
        const struct stat *before;   /* of `path`; NULL for CREATE and READ */
        const struct stat *replaced; /* RENAME, EXCHANGE: what stood at `target`, or NULL */
        const struct stat *after;    /* CREATE, WRITE: of the file afterwards; only journal_record() reads it */
        bool replaces_precious;      /* from journal_judge() to journal_record() */
} JournalOp;

typedef enum JournalVerdict {
        JOURNAL_FREE,
        JOURNAL_PRECIOUS,   /* ask file.destroy first */
        JOURNAL_REPOSITORY, /* the same, with `repository` */
} JournalVerdict;

/* Borrows `root`, the folder's descriptor. `root_path` leads there in the guard's own view, for libgit2. Takes over
 * `ledger`; with -1 nothing is stored. */
Journal *journal_new(struct event_base *base, Link *link, int root, const char *root_path, int ledger);
void journal_free(Journal *journal);

JournalVerdict journal_judge(Journal *journal, JournalOp *op);
void journal_record(Journal *journal, const JournalOp *op);

/* Whether the sandbox made this file or folder, and the host has not changed the file since. Cheap. */
bool journal_made(Journal *journal, const char *path, const struct stat *st);
/* Whether git tracks the file, on evidence that the sandbox cannot have forged. Reads the index if it has changed. */
bool journal_tracked(Journal *journal, const char *path, const struct stat *st);
/* Where the file was before the sandbox renamed it or a parent, or else `path` again. Free it. */
char *journal_origin(Journal *journal, const char *path);
