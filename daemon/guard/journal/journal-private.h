/* What the journal's files share. */
#pragma once

#include <git2.h>

#include "daemon/guard/journal/journal.h"
#include "daemon/guard/link/link.h"
#include "proto/guard-link.h"
#include "proto/ledger/ledger.h"

typedef struct Ignores Ignores;
typedef struct Summary Summary;

/* A git folder that the host made. libgit2 never opens it as a repository, and so reads none of its settings. */
typedef struct Repo {
        TAILQ_ENTRY(Repo) link;
        Journal *journal;
        char *folder; /* "" for the share itself, or a path with a final slash */
        bool linked;  /* a linked worktree's, which has an index but no history */

        git_index *index;
        struct stat index_status;
        git_odb *objects, *packed;
        struct stat packs_status;

        git_oid *tips; /* of the refs, before the sandbox first changed the repository */
        size_t n_tips;
        bool tips_kept;
        void *history; /* for tsearch(): the objects that are known to be reachable */
        size_t n_history;
        uint64_t walked_ms;
} Repo;

/* A working tree of the host's. All is zero if there is none. */
typedef struct Checkout {
        size_t top_length;  /* of the path of its top folder, with the final slash */
        Repo *own, *common; /* with its index, and with its objects */
        char *outside;      /* in their place, the host path of a git folder that is not in the share */
} Checkout;

/* The blobs from which git would make a file's content. */
typedef struct Blobs {
        git_oid ids[KEEP_BLOBS];
        size_t count;
} Blobs;

typedef enum Loss {
        LOSS_NONE,
        LOSS_FILE,       /* something of the host's that git neither ignores nor can restore */
        LOSS_REPOSITORY, /* a part of a .git folder that git needs */
} Loss;

typedef enum Answer {
        ANSWER_NONE,
        ANSWER_YES,
        ANSWER_NO,
} Answer;

typedef struct Question {
        LinkCall *call;
        char *path;
        Loss loss;
        Answer answer; /* until the held operation has come again */
} Question;

typedef struct Inquiry {
        LinkCall *call;
        json_t *params;
        bool kept;
} Inquiry;

struct Journal {
        Guard *guard;
        Ledger *ledger;
        dev_t device;
        bool is_git_folder; /* the share itself */

        TAILQ_HEAD(RepoList, Repo) repos; /* the last used first */
        size_t n_repos;
        Ignores *ignores;
        Summary *summary;

        bool read_told;
        Question reading, destroying;
        Inquiry inquiry;
        LinkWaiter waiter;
        bool overwrites_precious; /* from journal_before() to journal_after() */
};

/* record.c */
int64_t time_ns(struct timespec time);
/* The file's mark, if it is still as the sandbox left it. */
const LedgerMark *mark_of(const Journal *journal, const struct stat *st);
/* Whether the host wrote this file last, and under this name. */
bool is_hosts(const Journal *journal, const char *path, const struct stat *st);
void record_change(Journal *journal, const GuardOp *op);
/* The value of the fact `kind` about `subject`. */
const char *fact_get(const Journal *journal, const char *kind, const char *subject, size_t *size);
void fact_set(Journal *journal, const char *kind, const char *subject, const void *value, size_t size);

/* files.c. None of these follows a symlink. */
bool path_stat(const Journal *journal, const char *path, struct stat *st);
/* A regular file's content with a NUL, or NULL. `size` and `st` may be NULL. */
char *path_read(const Journal *journal, const char *path, size_t max, size_t *size, struct stat *st);
/* The names in a folder, as a JSON object's keys. */
json_t *path_list(const Journal *journal, const char *path);
const char *path_name(const char *path);
/* Ignores case. */
bool path_is_below(const char *path, const char *folder);

/* repo.c. A Repo lasts until the next of the first three calls. */
/* The innermost git folder that `path` is or lies in. Sets *inside to the rest of the path. */
Repo *repo_holding(Journal *journal, const char *path, const char **inside);
/* The nearest one above a file. */
Checkout checkout_above(Journal *journal, const char *path);
/* Fills only `own` and `common`. */
Checkout checkout_of(Journal *journal, const char *git_folder);
void checkout_clear(Checkout *checkout);
#define scoped_checkout __attribute__((cleanup(checkout_clear))) Checkout
bool share_is_git_folder(Journal *journal);
bool is_hosts_git(const Journal *journal, const char *path, struct stat *st);
char *repo_path(const Repo *repo, const char *inside);

/* tracked.c. Call it before the sandbox changes the index. */
void repo_keep_index(Repo *repo);

/* elsewhere.c */
/* Whether the guard of that git folder has pinned one of the blobs. Unless that was the last question, it asks: the
 * operation must then be held, and judged again. */
bool elsewhere_keeps(Journal *journal, const char *git_folder, const Blobs *blobs);
void elsewhere_forget(Journal *journal);

/* objects.c */
void objects_close(Repo *repo);
Blobs blobs_of_file(const Journal *journal, const char *path, const struct stat *st);
/* The one of them that is really there, or NULL. */
const git_oid *objects_find(Repo *repo, const Blobs *blobs);
/* If there is one, notes that a file was given up for it. */
bool objects_pin(Repo *repo, const Blobs *blobs);
git_odb *objects_get(Repo *repo);
/* What is lost with this file or folder of .git/objects. */
Loss objects_loss(Repo *repo, const char *inside, bool folder);

/* history.c */
void history_keep_tips(Repo *repo);
/* Whether a ref leads to the object, or did before the sandbox came. */
bool history_needs(Repo *repo, const git_oid *id);
void history_free(Repo *repo);

/* ignore.c */
bool ignore_matches(Journal *journal, const char *path);
/* Call it before the sandbox changes, moves or removes `path`, which may be a file of ignore rules. */
void ignore_keep(Journal *journal, const char *path);

/* loss.c. Also keeps what the operation is about to make untrustworthy. */
Loss loss_judge(Journal *journal, const GuardOp *op, const char **path);

/* summary.c */
Summary *summary_new(Guard *guard);
void summary_add(Summary *summary, const GuardOp *op);
