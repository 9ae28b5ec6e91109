/* The tasks that the dashboard waits for, and what they have said. */
#include "client/ui/dashboard.h"

static void output_add(Dashboard *dashboard, Style style, char *said) {
        OutputLine *line = &dashboard->output[dashboard->n_output++ % LIMIT_DASHBOARD_OUTPUT_LINES];
        free(line->said);
        *line = (OutputLine){ said, style };
}

static void output_add_own(Dashboard *dashboard, Style style, const char *first, const char *second) {
        scoped_free char *text = xasprintf("%s%s", first, second);
        output_add(dashboard, style, text_escape(text));
}

/* Lines of several tasks may alternate, so each run of them gets a heading. */
static void output_add_heading(Dashboard *dashboard, const Job *job) {
        if (dashboard->last_speaker != job->task->pid)
                output_add_own(dashboard, STYLE_TITLE, job->title, "");
        dashboard->last_speaker = job->task->pid;
}

static void take_terminal_back(Dashboard *dashboard) {
        dashboard->handed_over = false;
        dashboard->input = (Input){ 0 };
        dashboard->quitting |= screen_enter(&dashboard->failure) < 0;
        dashboard_await_pause(dashboard);
}

static bool start(Dashboard *dashboard, Job wanted, Work *work, bool on_terminal) {
        Error error;
        Job *job = dashboard->jobs, *end = job + N_ELEMENTS(dashboard->jobs);
        while (job < end && job->task)
                job++;
        if (on_terminal) {
                screen_leave();
                dashboard->handed_over = true;
        }

        int r = job < end ? task_start(dashboard->feed.link->socket, work, wanted.params, on_terminal, &wanted.task,
                                       &error)
                          : error_set(&error, EDQUOT, "Wait for one of them.", "%d tasks are under way already",
                                      LIMIT_DASHBOARD_TASKS);
        if (r == 0) {
                *job = wanted;
                return true;
        }
        if (on_terminal)
                take_terminal_back(dashboard);
        dashboard_say_error(dashboard, &error);
        free(wanted.title);
        json_decref(wanted.params);
        return false;
}

bool job_start(Dashboard *dashboard, const char *title, Work *work, json_t *params, JobDone *done) {
        return start(dashboard, (Job){ NULL, xstrdup(title), params, done }, work, false);
}

bool job_start_on_terminal(Dashboard *dashboard, const char *title, Work *work, json_t *params, JobDone *done) {
        return !dashboard->handed_over && start(dashboard, (Job){ NULL, xstrdup(title), params, done }, work, true);
}

const Job *job_first(const Dashboard *dashboard) {
        for (size_t i = 0; i < N_ELEMENTS(dashboard->jobs); i++)
                if (dashboard->jobs[i].task)
                        return &dashboard->jobs[i];
        return NULL;
}

static void job_clear(Job *job) {
        task_free(job->task);
        free(job->title);
        json_decref(job->params);
        *job = (Job){ 0 };
}

static void finish(Dashboard *dashboard, Job *job) {
        json_auto_t *result = NULL, *params = json_incref(job->params);
        JobDone *done = job->done;
        bool had_terminal = job->task->has_terminal;
        Error error;
        int r = task_outcome(job->task, &result, &error);
        if (r < 0) {
                output_add_heading(dashboard, job);
                output_add_own(dashboard, STYLE_BAD, "Failed: ", error.message);
                if (error.hint[0])
                        output_add_own(dashboard, STYLE_PLAIN, error.hint, "");
        }
        job_clear(job);
        if (had_terminal)
                take_terminal_back(dashboard);
        done(dashboard, params, result, r < 0 ? &error : NULL);
}

void jobs_update(Dashboard *dashboard) {
        for (Job *job = dashboard->jobs; job < dashboard->jobs + N_ELEMENTS(dashboard->jobs); job++) {
                if (!job->task)
                        continue;
                task_read(job->task);
                for (char *said; (said = task_next_line(job->task));) {
                        output_add_heading(dashboard, job);
                        if (streq(said, job->title))
                                free(said);
                        else
                                output_add(dashboard, STYLE_PLAIN, said);
                }
                if (task_has_ended(job->task))
                        finish(dashboard, job);
        }
}

void jobs_clear(Dashboard *dashboard) {
        for (size_t i = 0; i < N_ELEMENTS(dashboard->jobs); i++)
                job_clear(&dashboard->jobs[i]);
        for (size_t i = 0; i < N_ELEMENTS(dashboard->output); i++)
                free(ptr_move(&dashboard->output[i].said));
}
