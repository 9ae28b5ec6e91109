/* What the journal's files share. */
#pragma once

#include <git2.h>

#include "daemon/guard/journal/journal.h"
#include "daemon/guard/link/link.h"
#include "proto/ledger/ledger.h"

typedef struct Ignores Ignores;
typedef struct Summary Summary;

/* A .git folder that the host made. libgit2 never opens it as a repository, and so reads none of its settings. */
typedef struct Repo {
        TAILQ_ENTRY(Repo) link;
        Journal *journal;
        char *top; /* the folder that holds it: "", or a path with a final slash */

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

struct Journal {
        Guard *guard;
        Ledger *ledger;
        dev_t device;

        TAILQ_HEAD(RepoList, Repo) repos; /* the last used first */
        size_t n_repos;
        Ignores *ignores;
        Summary *summary;

        bool read_told;
        Question reading, destroying;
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

/* repo.c. A Repo lasts until the next of the first two calls. */
/* The repository whose .git `path` is or lies in. Sets *inside to the rest of the path. */
Repo *repo_holding(Journal *journal, const char *path, const char **inside);
/* The nearest one above a file of a working tree. */
Repo *repo_above(Journal *journal, const char *path);
bool is_hosts_git(const Journal *journal, const char *path, struct stat *st);
char *repo_path(const Repo *repo, const char *inside);
/* Call it before the sandbox changes the index. */
void repo_keep_index(Repo *repo);

/* objects.c */
void objects_close(Repo *repo);
/* Whether the file's content is that of a blob which is really there. */
bool objects_restore(Repo *repo, const char *path, const struct stat *st, git_oid *blob);
/* Notes that a file was given up because git has it. */
void objects_pin(Repo *repo, const git_oid *blob);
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
