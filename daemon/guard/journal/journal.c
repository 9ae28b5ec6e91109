/* The journal's hooks. An operation waits here while the audit log is behind, while sbxd has yet to hear that private
 * data is read, and while the monitor judges a deletion. */
#include <limits.h>
#include <string.h>

#include "daemon/guard/journal/journal-private.h"
#include "daemon/guard/policy/policy.h"
#include "proto/log.h"

#define OPEN_PACKS 64

static int git_start(Error *error) {
        if (git_libgit2_init() < 0)
                return error_set(error, EIO, NULL, "cannot start libgit2");
        /* A cached object would seem to be there after it has gone. */
        git_libgit2_opts(GIT_OPT_ENABLE_CACHING, 0);
        git_libgit2_opts(GIT_OPT_SET_MWINDOW_FILE_LIMIT, (size_t)OPEN_PACKS);
        /* The usual places of git's settings may lie in the folder. */
        for (int level = GIT_CONFIG_LEVEL_PROGRAMDATA; level <= GIT_CONFIG_LEVEL_GLOBAL; level++)
                git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, level, "");
        return 0;
}

int journal_start(Guard *guard, int ledger, Error *error) {
        scoped_fd fd = ledger;
        struct stat root;
        if (fstat(guard->root, &root) < 0)
                return error_system(error, errno, "cannot examine the folder");
        int r = git_start(error);
        if (r < 0)
                return r;

        Journal *journal = guard->journal = xnew(Journal);
        journal->guard = guard;
        journal->device = root.st_dev;
        TAILQ_INIT(&journal->repos);
        journal->summary = summary_new(guard);
        journal->ledger = ledger_new(fd_move(&fd));

        Error why;
        if (ledger_refresh(journal->ledger, &why) < 0)
                log_warning("%s: %s", guard->host_path, why.message);
        journal->is_git_folder = share_is_git_folder(journal);
        if (guard->writable && !ledger_fact(journal->ledger, FACT_FOLDER, NULL))
                ledger_add(journal->ledger,
                           &(LedgerRecord){ LEDGER_FACT, 0, FACT_FOLDER, guard->host_path, strlen(guard->host_path) });
        return 0;
}

static void resume(void *guard) {
        guard_resume(guard);
}

static void read_answered(json_t *result, const Error *error, void *userdata) {
        Journal *journal = userdata;
        journal->reading.call = NULL;
        journal->read_told = !error;
        journal->reading.answer = error ? ANSWER_NO : ANSWER_NONE;
        guard_resume(journal->guard);
}

static int tell_read(Journal *journal, const char *path) {
        Question *question = &journal->reading;
        if (question->answer == ANSWER_NO) {
                question->answer = ANSWER_NONE;
                return -EACCES;
        }
        if (!question->call)
                question->call = link_call(journal->guard->link, "file.private",
                                           json_pack("{so}", "path", link_text(path, PATH_MAX - 1)), LINK_PATIENT,
                                           read_answered, journal);
        return GUARD_HOLD;
}

static void destroy_answered(json_t *result, const Error *error, void *userdata) {
        Journal *journal = userdata;
        Question *question = &journal->destroying;
        question->call = NULL;
        question->answer = !error && json_get_bool(result, "granted") ? ANSWER_YES : ANSWER_NO;
        /* The monitor records its own refusals. */
        if (error)
                link_report(journal->guard->link, &(LinkReport){ "delete", question->path, false, error->message });
        guard_resume(journal->guard);
}

/* sbxd keeps the count, so it hears of every loss. */
static int ask_destroy(Journal *journal, const char *path, Loss loss) {
        Question *question = &journal->destroying;
        Answer answer = streq(question->path, path) && question->loss == loss ? question->answer : ANSWER_NONE;
        question->answer = ANSWER_NONE;
        if (answer != ANSWER_NONE)
                return answer == ANSWER_YES ? 0 : -EPERM;

        free(question->path);
        question->path = xstrdup(path);
        question->loss = loss;
        json_t *params =
                json_pack("{so sb}", "path", link_text(path, PATH_MAX - 1), "repository", loss == LOSS_REPOSITORY);
        question->call =
                link_call(journal->guard->link, "file.destroy", params, LINK_PROMPT, destroy_answered, journal);
        return GUARD_HOLD;
}

static bool is_substituted(const GuardOp *op) {
        return op->file && op->file->substituted;
}

int journal_before(Guard *guard, GuardOp *op) {
        Journal *journal = guard->journal;
        bool reads = op->kind == GUARD_OPEN || op->kind == GUARD_READ || op->kind == GUARD_LIST ||
                     op->kind == GUARD_READLINK;
        if (reads && !journal->read_told && policy_is_private(guard->policy))
                return tell_read(journal, op->entry.path);
        if ((op->changes || op->kind == GUARD_OPEN) && !link_has_room(guard->link, &journal->waiter, resume, guard))
                return GUARD_HOLD;
        if (!op->changes || is_substituted(op))
                return 0;
        if (journal->destroying.call || journal->inquiry.call)
                return GUARD_HOLD;

        /* Another guard of this sandbox and folder may have made or moved the file. */
        if (op->entry.exists && !mark_of(journal, &op->entry.status))
                ledger_refresh(journal->ledger, NULL);
        const char *path;
        Loss loss = loss_judge(journal, op, &path);
        if (journal->inquiry.call)
                return GUARD_HOLD;
        int r = loss == LOSS_NONE ? 0 : ask_destroy(journal, path, loss);
        if (r != GUARD_HOLD)
                elsewhere_forget(journal);
        return r;
}

/* The policy may only have claimed to do it. */
static bool took_effect(const GuardOp *op) {
        GuardEntry entry = op->kind == GUARD_LINK ? op->target : op->entry;
        bool existed = entry.exists;
        return !op->taken_over || (!entry.unlinked && guard_entry_stat(&entry) == 0 && entry.exists != existed);
}

void journal_after(Guard *guard, const GuardOp *op) {
        if (op->result < 0 || is_substituted(op) || !took_effect(op))
                return;
        if (op->changes)
                record_change(guard->journal, op);
        summary_add(guard->journal->summary, op);
}
