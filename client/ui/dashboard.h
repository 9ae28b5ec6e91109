/* The dashboard's state and loop. One view at a time fills the screen and gets the keys. */
#pragma once

#include "client/ui/feed.h"
#include "client/ui/input.h"
#include "client/ui/screen.h"
#include "client/ui/task.h"
#include "proto/limits.h"

typedef struct Dashboard Dashboard;

/* Each is given the view's own state. */
typedef struct View {
        /* Returns the keys to list, as screen_keys() takes them. */
        const char *(*draw)(Dashboard *dashboard, void *state, Area area);
        void (*press)(Dashboard *dashboard, void *state, Press press);
        void (*release)(void *state);
} View;

/* Exactly one of `result` and `error` counts. All are borrowed. */
typedef void JobDone(Dashboard *dashboard, const json_t *params, json_t *result, const Error *error);

/* A task, and what follows it. */
typedef struct Job {
        Task *task; /* NULL in a free slot */
        char *title;
        json_t *params;
        JobDone *done;
} Job;

typedef struct OutputLine {
        char *said;
        Style style;
} OutputLine;

struct Dashboard {
        Feed feed;
        Job jobs[LIMIT_DASHBOARD_TASKS];
        OutputLine output[LIMIT_DASHBOARD_OUTPUT_LINES]; /* what tasks have said; a ring */
        size_t n_output;                                 /* ever */
        pid_t last_speaker;

        const View *view;
        void *state;
        char *status;
        Style status_style;

        int signals;
        Input input;
        uint64_t typed_at;
        bool deaf;            /* keys are dropped until typing pauses */
        uint64_t quiet_since; /* 0 until what made it deaf has been drawn */
        bool too_small, handed_over, quitting;
        Error failure;
};

int dashboard_run(Link *link, Error *error);

/* Replaces the view, and takes over `state`. */
void dashboard_show(Dashboard *dashboard, const View *view, void *state);
/* The state of `view` if that is the one shown, else NULL. */
void *dashboard_state(const Dashboard *dashboard, const View *view);
/* Drops keys until the next picture has been on the screen for a moment in which none was typed. */
void dashboard_await_pause(Dashboard *dashboard);
/* Shown until the next key. */
void dashboard_say(Dashboard *dashboard, Style style, const char *format, ...) PRINTF_LIKE(3, 4);
void dashboard_say_error(Dashboard *dashboard, const Error *error);

/* Takes over `params`. `title` says what goes on, such as "Starting web". `done` runs once, from the loop, unless this
 * returns false, and has then said why. */
bool job_start(Dashboard *dashboard, const char *title, Work *work, json_t *params, JobDone *done);
/* The same, but the dashboard gives the task the terminal, and comes back after it. */
bool job_start_on_terminal(Dashboard *dashboard, const char *title, Work *work, json_t *params, JobDone *done);
/* One that is under way, or NULL. */
const Job *job_first(const Dashboard *dashboard);
void jobs_update(Dashboard *dashboard);
void jobs_clear(Dashboard *dashboard);
