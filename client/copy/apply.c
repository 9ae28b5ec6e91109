/* Fetch, plan, land, and then tell the guest. If that last step is lost, the next `apply` finds its work done. */
#include "client/copy/apply.h"

#include <signal.h>
#include <string.h>

#include "client/copy/branch.h"
#include "client/copy/fetch.h"
#include "client/copy/merge.h"
#include "client/copy/repository.h"
#include "client/print.h"
#include "proto/limits.h"

#define LINES_SHOWN 50

typedef struct Part {
        Copy copy;
        Landing *landing;
        Outcome *outcomes; /* one for each change */
        bool *held;
        Branch *branch;
} Part;

typedef struct Job {
        const Application *wanted;
        Part parts[LIMIT_COPIES];
        size_t count, conflicts, objections;
} Job;

#define PARTS_FOREACH(part, job) for (Part *part = (job)->parts; (part) < (job)->parts + (job)->count; (part)++)

static void close_landings(Job *job) {
        PARTS_FOREACH(part, job)
        if (part->landing)
                landing_free(ptr_move(&part->landing));
}

static void job_clear(Job *job) {
        close_landings(job);
        PARTS_FOREACH(part, job) {
                branch_free(part->branch);
                free(part->outcomes);
                free(part->held);
                copy_clear(&part->copy);
        }
}

static const char *plural(size_t count) {
        return count == 1 ? "" : "s";
}

static bool is_objected_to(Job *job, const Copy *copy, const Change *change) {
        const char *objection = review_objection(&copy->review, copy->returned, change);
        if (objection && job->objections++ < LINES_SHOWN)
                say("Held back: %s/%s %s.", copy->path, change->path, objection);
        return objection;
}

static int plan_tree(Job *job, Part *part, Error *error) {
        const Copy *copy = &part->copy;
        part->outcomes = xcalloc(copy->changes.count + 1, sizeof(Outcome));
        part->held = xcalloc(copy->changes.count + 1, sizeof(bool));
        int r = landing_open(copy->path, &part->landing, error);
        for (size_t i = 0; r == 0 && i < copy->changes.count; i++) {
                const Change *change = &copy->changes.at[i];
                part->held[i] = review_names(&copy->review, job->wanted->exclude, change->path) ||
                                is_objected_to(job, copy, change);
                if (!part->held[i])
                        r = merge_decide(copy->returned, part->landing, copy->path, change, &part->outcomes[i], error);
        }
        merge_follow_respellings(&copy->changes, part->outcomes);
        for (size_t i = 0; i < copy->changes.count; i++)
                if (part->outcomes[i].conflict && job->conflicts++ < LINES_SHOWN)
                        say("Conflict: %s/%s: %s.", copy->path, copy->changes.at[i].path, part->outcomes[i].conflict);
        return r;
}

static int stage(Part *part, Error *error) {
        uint64_t bytes = 0;
        int r = 0;
        for (size_t i = 0; r == 0 && i < part->copy.changes.count; i++)
                if (part->outcomes[i].needed)
                        r = merge_stage(part->copy.returned, part->landing, part->copy.changes.at[i].path,
                                        &part->outcomes[i], &bytes, error);
        return r;
}

static int land(Job *job, Error *error) {
        PARTS_FOREACH(part, job)
        if (stage(part, error) < 0)
                return error_prefix(error, "nothing was applied to %s", part->copy.path);
        PARTS_FOREACH(part, job) {
                if (landing_commit(part->landing, error) == 0)
                        continue;
                Error stuck;
                for (Part *earlier = job->parts; earlier < part; earlier++)
                        if (landing_undo(earlier->landing, &stuck) < 0)
                                say_error(&stuck);
                return error_prefix(error, "cannot apply the changes to %s", part->copy.path);
        }
        return 0;
}

/* Ctrl-C waits, so that no folder is left half changed. */
static int land_undisturbed(Job *job, Error *error) {
        sigset_t blocked, before;
        sigfillset(&blocked);
        sigprocmask(SIG_BLOCK, &blocked, &before);
        int r = land(job, error);
        close_landings(job);
        sigprocmask(SIG_SETMASK, &before, NULL);
        return r;
}

static int send_held(const Part *part, GuestScript *script, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && part->held && i < part->copy.changes.count; i++) {
                const Change *change = &part->copy.changes.at[i];
                scoped_free char *entry = xasprintf("%o %s\t%s", (unsigned)change->before.mode,
                                                    id_text(&change->before.id).text, change->path);
                if (part->held[i])
                        r = guest_script_write(script, entry, strlen(entry) + 1, error);
        }
        return r;
}

static void tell_guest(const Part *part, const char *action) {
        const Returned *returned = part->copy.returned;
        IdText now = id_text(&returned->now), head = id_text(&returned->head);
        scoped(guest_script_free) GuestScript *script = NULL;
        Error error;
        if (copy_act(&part->copy, action, (const char *[]){ now.text, head.text, NULL }, 0, &script, &error) < 0 ||
            send_held(part, script, &error) < 0 || guest_script_finish(script, NULL, &error) < 0)
                say("The sandbox still takes these changes for unapplied: %s", error.message);
}

static void report_tree(const Part *part) {
        size_t count = 0;
        for (size_t i = 0; i < part->copy.changes.count; i++) {
                const Change *change = &part->copy.changes.at[i];
                if (part->outcomes[i].needed)
                        print_line("%-8s  %s/%s", part->outcomes[i].merged ? "merged" : change_word(change),
                                   part->copy.path, change->path);
                count += part->outcomes[i].needed;
        }
        if (count > 0)
                say("Applied %zu change%s to %s.", count, plural(count), part->copy.path);
        else
                say("Nothing to apply to %s.", part->copy.path);
}

static int apply_to_trees(Job *job, Error *error) {
        PARTS_FOREACH(part, job)
        if (plan_tree(job, part, error) < 0)
                return error_prefix(error, "nothing was applied to %s", part->copy.path);
        if (job->conflicts > 0)
                return error_set(error, EEXIST, "Use --branch and merge with git, or leave files out with --exclude.",
                                 "%zu file%s in conflict, so nothing was applied", job->conflicts,
                                 job->conflicts == 1 ? " is" : "s are");
        int r = land_undisturbed(job, error);
        if (r < 0)
                return r;

        PARTS_FOREACH(part, job) {
                tell_guest(part, "applied");
                report_tree(part);
        }
        if (job->objections > 0)
                say("%zu change%s held back. Review with `sbxctl diff`, and let a file through with --include PATH.",
                    job->objections, job->objections == 1 ? " was" : "s were");
        return 0;
}

static int plan_branch(Job *job, Part *part, Error *error) {
        Copy *copy = &part->copy;
        if (!copy->repository && copy->changes.count == 0)
                return 0;
        if (!copy->repository)
                return error_set(error, ENOENT, "Apply it without --branch. --only chooses among the copies.", "%s",
                                 copy->no_repository.code ? copy->no_repository.message : "it is no git repository");

        int r = branch_plan(copy->repository, copy->returned, job->wanted->branch, copy->sandbox, &part->branch, error);
        if (r == 0) {
                json_decref(copy->review.git_places);
                copy->review.git_places = repository_places(copy->path, &part->branch->changes);
        }
        for (size_t i = 0; r == 0 && i < part->branch->changes.count; i++)
                is_objected_to(job, copy, &part->branch->changes.at[i]);
        return r;
}

/* A commit cannot hold what is in a submodule or another nested repository. */
static bool branch_has_all(const Copy *copy) {
        size_t missing = 0;
        for (size_t i = 0; i < copy->changes.count; i++) {
                const Change *change = &copy->changes.at[i];
                if (change->after.mode &&
                    !version_in(copy->returned->objects, &copy->returned->work, change->path).mode &&
                    missing++ < LINES_SHOWN)
                        say("Not on the branch, since it is in a nested repository or ignored: %s", change->path);
        }
        return missing == 0;
}

static int apply_to_branches(Job *job, Error *error) {
        const char *name = job->wanted->branch;
        PARTS_FOREACH(part, job)
        if (plan_branch(job, part, error) < 0)
                return error_prefix(error, "nothing was applied: %s", part->copy.path);
        if (job->objections > 0)
                return error_set(error, EPERM, "Review those files, and let each through with --include PATH.",
                                 "a commit cannot come without some of its files, so nothing was applied");

        PARTS_FOREACH(part, job) {
                const Branch *branch = part->branch;
                if (branch && branch_write(branch, error) < 0)
                        return error_prefix(error, "%s", part->copy.path);
                if (branch && branch_has_all(&part->copy))
                        tell_guest(part, "saved");
                if (branch && branch->moves)
                        say("The branch %s of %s has the sandbox's work: %zu new commit%s of its own%s.", name,
                            part->copy.path, branch->commits.count, plural(branch->commits.count),
                            branch->adds_commit ? ", and one with its files as they are now" : "");
                else
                        say("Nothing to apply to %s.", part->copy.path);
        }
        return 0;
}

int copies_apply(Link *link, const json_t *sandbox, const Application *wanted, Error *error) {
        __attribute__((cleanup(job_clear))) Job job = { wanted };
        git_oid digest = { 0 };
        for (size_t i = 0; i < MIN(json_array_size(wanted->copies), LIMIT_COPIES); i++) {
                Copy *copy = &job.parts[job.count++].copy;
                *copy = copy_of(link, sandbox, json_array_get(wanted->copies, i));
                copy->review.include = wanted->include;
                int r = copy_fetch(copy, wanted->branch ? FETCH_TO_BRANCH : FETCH_TO_APPLY, error);
                if (r < 0)
                        return r;
                copy_digest(copy, &digest);
        }
        if (wanted->expected && !streq(wanted->expected, id_text(&digest).text))
                return error_set(error, EAGAIN, "Review them again with `sbxctl diff`.",
                                 "the changes are not the ones that you expect, so nothing was applied");
        return (wanted->branch ? apply_to_branches : apply_to_trees)(&job, error);
}
