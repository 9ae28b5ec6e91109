/* sbx-guard stands between virtiofsd and one folder. fs/ turns each FUSE request into a GuardOp, and takes it through
 * the hooks below, which policy/ and journal/ define:
 *
 *   1. policy_hides() on each name. A hidden one gives ENOENT, or EACCES to what would make or replace it.
 *   2. policy_before(), and if that returns 0, journal_before().
 *   3. The system call, or policy_perform() if policy_before() set `taken_over`.
 *   4. policy_after(), journal_after(), with `result`. They also see what was refused in steps 1 and 2.
 *
 * Names are resolved afresh for every operation, each read and write too, so a path is always where the file is now.
 * That puts the hooks on the hot path: for an ordinary file they should make no system call. There is one thread. */
#pragma once

#include <sys/stat.h>

#include "proto/rpc.h"

typedef struct Policy Policy;
typedef struct Link Link;
typedef struct Journal Journal;
typedef struct Fs Fs;

typedef struct Guard {
        struct event_base *base;
        int root;              /* the real folder, O_PATH */
        const char *root_path; /* where this process sees it, for libraries that need a path */
        const char *host_path; /* where the user sees it */
        const char *only;      /* in a single-file share, that file's name in the folder; else NULL */
        bool writable;

        Policy *policy;
        Link *link;
        Journal *journal;
        Fs *fs;
} Guard;

/* A name in the folder. All of it is borrowed for the length of the hook. Names are any bytes but '/' and NUL. */
typedef struct GuardEntry {
        int parent;           /* O_PATH, reached without a symlink; -1 if `unlinked` */
        const char *name;     /* "." for the folder itself */
        const char *path;     /* below the folder, as "src/a.c"; "" for the folder itself */
        bool exists;          /* `status` and `born` are valid */
        bool unlinked;        /* an open file that has lost its name: `path` is the last it had */
        bool hidden;          /* what policy_hides() said */
        struct stat status;   /* of the name itself, never of a symlink's target */
        struct timespec born; /* tells apart files that had the same inode number; 0 if the file system has none */
} GuardEntry;

/* An open file. */
typedef struct GuardFile {
        int fd;
        int flags;              /* as the guest opened it */
        bool substituted;       /* `fd` came from policy_perform() */
        bool written;           /* set by each change through it that succeeded, O_TRUNC too; a hook may clear it */
        bool wants_flush;       /* set it while opening to get GUARD_FLUSH, at the price of a round trip each close() */
        void *policy, *journal; /* theirs, to be freed at GUARD_RELEASE, or after an opening that failed */
} GuardFile;

typedef enum GuardOpKind {
        GUARD_LOOKUP, /* only step 4, and only when the name was hidden */
        GUARD_LIST,   /* a folder is opened */
        GUARD_READLINK,
        GUARD_OPEN,     /* an existing regular file: `flags`, which may hold O_TRUNC; `file` */
        GUARD_READ,     /* `file`, `size` */
        GUARD_FLUSH,    /* `file`. Comes at each close(), which fails if this does */
        GUARD_RELEASE,  /* `file`, still open. Only step 4, and only a substitute's `entry` is looked up */
        GUARD_CREATE,   /* a regular file that does not exist: `flags`, `mode`, `file` */
        GUARD_WRITE,    /* `file`, `size`. Also fallocate() */
        GUARD_TRUNCATE, /* `size`; `file` or NULL */
        GUARD_CHMOD,    /* `mode`; `file` or NULL */
        GUARD_TOUCH,    /* times, owner or group; `file` or NULL */
        GUARD_MKDIR,    /* `mode` */
        GUARD_MKNOD,    /* `mode`, with the type: a FIFO, a socket or an empty regular file */
        GUARD_SYMLINK,  /* `text` */
        GUARD_LINK,     /* `entry` gets the further name `target` */
        GUARD_UNLINK,
        GUARD_RMDIR,
        GUARD_RENAME, /* to `target`, which may exist; `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE */
} GuardOpKind;

typedef struct GuardOp {
        GuardOpKind kind;
        bool changes; /* GUARD_CREATE and all below it, and a GUARD_OPEN for writing or with O_TRUNC */
        /* In step 4 both still say what was there before. Of the two, `path` is NULL in a `target` that is not used. */
        GuardEntry entry, target;
        GuardFile *file; /* while opening, its `fd` is -1 until step 3 */
        int flags;
        mode_t mode;           /* set-id bits are gone already */
        uint64_t size, offset; /* `offset` only for GUARD_WRITE */
        const char *text;

        bool taken_over;     /* for policy_before() to set */
        const char *refusal; /* for a hook that refuses to set: a constant, for the log. Step 1 sets "hidden" */
        int result;          /* in step 4: 0 or a negative errno */
        /* In step 4 of a change that succeeded: the file as it is now, under its new name if it got one. `exists` is
         * false after GUARD_UNLINK and GUARD_RMDIR. */
        GuardEntry now;
} GuardOp;

/* A *_before() returns 0, a negative errno for the guest, or GUARD_HOLD. A held operation is forgotten, and starts
 * again from step 1 after guard_resume(). So a *_before() may see one operation many times, and must change nothing
 * that it cannot repeat. virtiofsd serves one request at a time, so all else in the share waits too. */
#define GUARD_HOLD 1

/* Each *_start() sets its member of the Guard. They run in this order, once the link is made, before the seccomp filter
 * is loaded and before anything is served. `settings` is borrowed, and has the parameters of policy.set. */
int journal_start(Guard *guard, int ledger, Error *error); /* takes over the descriptor */
int policy_start(Guard *guard, json_t *settings, Error *error);
/* What sbxd may call besides guard.hello. */
extern const RpcMethod policy_methods[], journal_methods[];

/* For an entry that exists, in lookups, listings and step 1. The guest may already hold a folder that is hidden later,
 * so this judges the whole path. It reports nothing. */
bool policy_hides(Guard *guard, const GuardEntry *entry);
int policy_before(Guard *guard, GuardOp *op);
/* Does the operation in place of fs/, or only claims to, and returns 0 or a negative errno. For GUARD_OPEN and
 * GUARD_CREATE it sets `file->fd`, say to a memfd, and applies O_TRUNC itself. While that file is open the guest sees
 * it under the name, and GUARD_TRUNCATE, GUARD_CHMOD and GUARD_TOUCH of the name go to it and have it as `file`. It is
 * never called for GUARD_LIST, GUARD_READLINK or GUARD_READ. */
int policy_perform(Guard *guard, GuardOp *op);
void policy_after(Guard *guard, const GuardOp *op);

int journal_before(Guard *guard, GuardOp *op);
void journal_after(Guard *guard, const GuardOp *op);

/* What fs/ offers. A new policy needs no call: it binds the next operation, also on files that are open. */

/* Has the held operations tried again, in their order, from the loop. */
void guard_resume(Guard *guard);
/* Opens a path below the folder ("" is the folder) without following any symlink. Gives a descriptor or -errno. */
int guard_open(const Guard *guard, const char *path, int flags, mode_t mode);
/* Fills `exists`, `status` and `born` from `parent` and `name`. A name that is not there is no error. */
int guard_entry_stat(GuardEntry *entry);
