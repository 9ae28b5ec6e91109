/* The loop: waits for keys, sbxd and tasks, and draws what all views share. */
#include "client/ui/dashboard.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "client/lookup.h"
#include "client/power/power.h"
#include "client/remote/remote.h"
#include "client/ui/views.h"
#include "proto/portable.h"

#define ROWS_MIN 16
#define COLS_MIN 60
#define STATUS_ROWS_MAX 4
#define ESCAPE_MS 50

void dashboard_show(Dashboard *dashboard, const View *view, void *state) {
        if (dashboard->view)
                dashboard->view->release(dashboard->state);
        dashboard->view = view;
        dashboard->state = state;
}

void *dashboard_state(const Dashboard *dashboard, const View *view) {
        return dashboard->view == view ? dashboard->state : NULL;
}

void dashboard_await_pause(Dashboard *dashboard) {
        dashboard->deaf = true;
        dashboard->quiet_since = 0;
}

void dashboard_say(Dashboard *dashboard, Style style, const char *format, ...) {
        scoped_free char *before = dashboard->status;
        va_list arguments;
        va_start(arguments, format);
        if (vasprintf(&dashboard->status, format, arguments) < 0)
                abort();
        va_end(arguments);
        dashboard->status_style = style;
}

void dashboard_say_error(Dashboard *dashboard, const Error *error) {
        dashboard_say(dashboard, STYLE_BAD, "Failed: %s. %s", error->message, error->hint);
}

static void draw_header(const Feed *feed, Area area) {
        size_t count = json_array_size(feed->sandboxes), waiting = json_array_size(feed->requests), running = 0;
        size_t paused = 0;
        for (size_t i = 0; i < count; i++) {
                running += is_running(json_array_get(feed->sandboxes, i));
                paused += is_paused(json_array_get(feed->sandboxes, i));
        }
        area = screen_print(area, STYLE_BOLD, " sbxctl  ");
        if (feed->problem.code || feed_is_stuck(feed)) {
                screen_print(area, STYLE_BAD, "Out of date: %s",
                             feed->problem.code ? feed->problem.message : "sbxd does not answer");
                return;
        }

        scoped_free char *also = paused ? xasprintf(", %zu paused", paused) : xstrdup("");
        if (feed->loaded)
                screen_print(area, STYLE_PLAIN, "%zu sandbox%s, %zu running%s", count, count == 1 ? "" : "es", running,
                             also);
        scoped_free char *alert = xasprintf("%zu %s ", waiting, waiting == 1 ? "request waits" : "requests wait");
        if (waiting > 0)
                screen_print_right(area, STYLE_WARNING, alert);
}

/* Draws at the foot of `area`, and returns the rows that it took. */
static int draw_status(const Dashboard *dashboard, Area area) {
        scoped_page page = { .width = area.cols - 2 };
        const Job *job = job_first(dashboard);
        if (dashboard->status)
                page_add(&page, dashboard->status_style, "", "%s", dashboard->status);
        else
                page_add(&page, STYLE_FAINT, "", "%s%s", job ? job->title : "", job ? "..." : "");
        int rows = (int)MIN(page.count, STATUS_ROWS_MAX);
        screen_page((Area){ area.top + area.rows - rows, 1, rows, page.width }, &page, 0);
        return rows;
}

static void draw_too_small(Area whole) {
        scoped_page page = { .width = whole.cols };
        page_add(&page, STYLE_PLAIN, "", "The dashboard needs %d columns and %d rows. Ctrl-C quits.", COLS_MIN,
                 ROWS_MIN);
        screen_page(whole, &page, 0);
}

static void draw(Dashboard *dashboard) {
        Area whole = screen_begin(), body = { 1, 0, whole.rows - 2, whole.cols };
        if (dashboard->too_small)
                dashboard_await_pause(dashboard);
        dashboard->too_small = whole.rows < ROWS_MIN || whole.cols < COLS_MIN;
        if (dashboard->too_small) {
                draw_too_small(whole);
        } else {
                draw_header(&dashboard->feed, whole);
                body.rows -= draw_status(dashboard, body);
                const char *keys = dashboard->view->draw(dashboard, dashboard->state, body);
                screen_keys(area_row(whole, whole.rows - 1), dashboard->deaf ? "" : keys);
        }
        screen_show();

        if (dashboard->deaf && !dashboard->quiet_since && !dashboard->too_small)
                dashboard->quiet_since = now_monotonic_ms();
        if (dashboard->feed.has_new_request)
                screen_ring();
}

static void take_press(Dashboard *dashboard, Press press) {
        bool backs_out = press.kind == PRESS_ESCAPE || press.kind == PRESS_INTERRUPT;
        if (press.kind == PRESS_SUSPEND) {
                raise(SIGTSTP);
        } else if (press.kind == PRESS_REDRAW) {
                screen_forget();
        } else if (dashboard->too_small) {
                dashboard->quitting |= press.kind == PRESS_INTERRUPT;
        } else if (press.kind != PRESS_NONE && (!dashboard->deaf || backs_out)) {
                dashboard->deaf = false;
                free(ptr_move(&dashboard->status));
                dashboard->view->press(dashboard, dashboard->state, press);
        }
}

static void read_keys(Dashboard *dashboard) {
        char bytes[4096];
        ssize_t n = read(STDIN_FILENO, bytes, sizeof(bytes));
        dashboard->quitting |= n == 0 || (n < 0 && errno != EINTR && errno != EAGAIN);
        for (ssize_t i = 0; i < n && !dashboard->handed_over && !dashboard->quitting; i++)
                take_press(dashboard, input_feed(&dashboard->input, bytes[i]));
        dashboard->typed_at = now_monotonic_ms();
}

/* When silence starts to mean something, or UINT64_MAX. */
static uint64_t silence_deadline(const Dashboard *dashboard) {
        if (dashboard->handed_over)
                return UINT64_MAX;
        if (input_may_be_escape(&dashboard->input))
                return dashboard->typed_at + ESCAPE_MS;
        if (dashboard->deaf && dashboard->quiet_since)
                return MAX(dashboard->quiet_since, dashboard->typed_at) + LIMIT_DASHBOARD_QUIET_MS;
        return UINT64_MAX;
}

static void take_silence(Dashboard *dashboard) {
        if (input_may_be_escape(&dashboard->input))
                take_press(dashboard, input_take_escape(&dashboard->input));
        else
                dashboard->deaf = false;
}

/* While a task has the terminal, Ctrl-C and Ctrl-\ are its own. */
static void take_signal(Dashboard *dashboard) {
        char number = 0;
        if (read(dashboard->signals, &number, 1) != 1 || number == SIGWINCH)
                return;
        if (number == SIGCONT) {
                screen_forget();
                dashboard_await_pause(dashboard);
        } else if (!dashboard->handed_over || number == SIGTERM || number == SIGHUP) {
                dashboard->quitting = true;
        }
}

enum {
        POLL_SIGNALS,
        POLL_KEYS,
        POLL_FEED,
        POLL_JOBS,
        POLL_COUNT = POLL_JOBS + 2 * LIMIT_DASHBOARD_TASKS,
};

static void take_turn(Dashboard *dashboard) {
        struct pollfd fds[POLL_COUNT] = {
                [POLL_SIGNALS] = { dashboard->signals, POLLIN },
                [POLL_KEYS] = { dashboard->handed_over ? -1 : STDIN_FILENO, POLLIN },
                [POLL_FEED] = { dashboard->feed.link->fd, POLLIN },
        };
        for (size_t i = 0; i < N_ELEMENTS(dashboard->jobs); i++) {
                const Task *task = dashboard->jobs[i].task;
                fds[POLL_JOBS + 2 * i] = (struct pollfd){ task ? task->output_fd : -1, POLLIN };
                fds[POLL_JOBS + 2 * i + 1] = (struct pollfd){ task ? task->answer_fd : -1, POLLIN };
        }
        uint64_t now = now_monotonic_ms(), silence = silence_deadline(dashboard);
        uint64_t deadline = MIN(silence, feed_deadline(&dashboard->feed));
        if (poll_any(fds, POLL_COUNT, (int)(deadline - MIN(deadline, now))) < 0)
                return;

        /* The time is from before poll(), so that being held up after it does not pass for silence. */
        if (fds[POLL_SIGNALS].revents)
                take_signal(dashboard);
        else if (fds[POLL_KEYS].revents)
                read_keys(dashboard);
        else if (now >= silence)
                take_silence(dashboard);
        feed_update(&dashboard->feed, fds[POLL_FEED].revents);
        jobs_update(dashboard);
}

/* The sandbox of the current folder is the likeliest to be meant. */
static void select_this_folder(Feed *feed) {
        scoped_free char *here = NULL;
        size_t i;
        json_t *sandbox;
        if (lookup_path(".", &here, NULL) < 0)
                return;
        json_array_foreach(feed->sandboxes, i, sandbox)
                if (streq(json_get_string(sandbox, "workspace"), here) &&
                    (!remote_host() || workspace_is_copy(sandbox)))
                        feed_select(feed, json_get_string(sandbox, "name"));
}

int dashboard_run(Link *link, Error *error) {
        static const int reported[] = { SIGINT, SIGQUIT, SIGTERM, SIGHUP, 0 };
        scoped_free Dashboard *dashboard = xnew(Dashboard);
        int r = dashboard->signals = terminal_guard(reported, error);
        if (r < 0 || (r = screen_open(error)) < 0)
                return r;

        feed_start(&dashboard->feed, link);
        overview_open(dashboard);
        for (bool listed = false; !dashboard->quitting; take_turn(dashboard)) {
                if (!listed && (listed = dashboard->feed.loaded))
                        select_this_folder(&dashboard->feed);
                if (!dashboard->handed_over)
                        draw(dashboard);
                dashboard->feed.has_new_request = false;
        }

        jobs_clear(dashboard);
        screen_close();
        dashboard_show(dashboard, NULL, NULL);
        feed_clear(&dashboard->feed);
        free(dashboard->status);
        return dashboard->failure.code ? error_copy(error, &dashboard->failure) : 0;
}
