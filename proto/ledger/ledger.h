/* The ledger of one sandbox and folder. A guard writes it, and sbxd reads it to list the changes. It has three parts:
 *
 *   - a tree of the paths that the sandbox changed, each under its present name;
 *   - a mark for each file that the sandbox wrote last, by inode, with the size and time that it left;
 *   - facts: what the guard must remember of how things stood before.
 *
 * Paths are below the folder. Nothing here touches the folder itself. */
#pragma once

#include <sys/stat.h>

#include "proto/error.h"

typedef struct Ledger Ledger;

/* These numbers are stored. */
typedef enum LedgerStep {
        LEDGER_MARK = 1, /* changes no path */
        LEDGER_CREATE,
        LEDGER_WRITE,
        LEDGER_REMOVE,
        LEDGER_RENAME, /* `path` becomes `other` */
        LEDGER_LINK,   /* `path` gets the further name `other` */
        LEDGER_FACT,   /* `path` is the key, and `other` the value */
        LEDGER_NODE,   /* in a compacted file, a node as it stands; `other` is its origin */
} LedgerStep;

enum {
        MARK_SET = 1 << 0,
        MARK_CLEAR = 1 << 1,    /* in a record: forget the inode */
        MARK_MADE = 1 << 2,     /* the sandbox created the inode */
        MARK_PRECIOUS = 1 << 3, /* it took the place of content that could not be restored */
};

enum {
        NODE_FOLDER = 1 << 0,
        NODE_NEW = 1 << 1,     /* the sandbox made this entry */
        NODE_EXISTED = 1 << 2, /* something of the host's stood here before; in a record, a rename replaced something */
        NODE_WRITTEN = 1 << 3,
        NODE_GONE = 1 << 4,
        NODE_OWN = 1 << 5, /* in a record: the renamed file is the sandbox's alone, so its origin is of no interest */
};

typedef struct LedgerMark {
        uint64_t device, inode; /* the device is 0 for the folder's own, whose number may change at a reboot */
        uint64_t size;
        int64_t modified_ns;
        uint64_t flags;
} LedgerMark;

typedef struct LedgerRecord {
        LedgerStep step;
        unsigned flags;
        const char *path;
        const void *other;
        size_t other_size; /* of a path, with its NUL */
        int64_t time_ns;
        LedgerMark mark; /* applied with any step, if it has flags */
} LedgerRecord;

/* Takes over `fd`; with -1 nothing is stored. Nothing is read before ledger_refresh(). */
Ledger *ledger_new(int fd);
void ledger_free(Ledger *ledger);
DEFINE_SCOPED(Ledger, ledger_free);

/* Takes in what has been stored since the last call, also by another guard. The file is untrusted. A failure leaves
 * the ledger usable, but incomplete. */
int ledger_refresh(Ledger *ledger, Error *error);
/* Applies and stores. What cannot be, makes the ledger incomplete for good. */
void ledger_add(Ledger *ledger, const LedgerRecord *record);
bool ledger_is_incomplete(const Ledger *ledger);

const LedgerMark *ledger_mark(const Ledger *ledger, uint64_t device, uint64_t inode);
/* NULL if there is none. A NUL follows the value. `size` may be NULL. */
const char *ledger_fact(const Ledger *ledger, const char *key, size_t *size);
#define FACT_FOLDER "folder" /* its path on the host */
unsigned ledger_flags(const Ledger *ledger, const char *path);
/* Where `path` was before the sandbox renamed or linked it or a parent, and when that was; NULL if it has not moved. */
char *ledger_origin(const Ledger *ledger, const char *path, int64_t *moved_ns);

typedef struct LedgerChange {
        const char *change; /* "added", "modified", "deleted" or "renamed" */
        const char *path, *from;
        bool folder;
} LedgerChange;

/* Until `each` returns false, in an order that further changes disturb little. A .git folder is one change. */
void ledger_list(const Ledger *ledger, bool (*each)(const LedgerChange *change, void *userdata), void *userdata);
