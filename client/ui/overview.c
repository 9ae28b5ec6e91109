/* The first view: the sandboxes, what the selected one can reach, the requests and the end of the log. */
#include "client/describe.h"
#include "client/print.h"
#include "client/ui/actions.h"
#include "client/ui/detail.h"
#include "client/ui/views.h"
#include "proto/units.h"

#define STATE_COLS 9
#define DISK_COLS 10
#define LIST_COLS_MIN 30
#define LIST_COLS_MAX 50
#define REQUEST_ROWS_MAX 3
#define PAGE_STEP 10

static void draw_sandbox(const json_t *sandbox, bool selected, Area row) {
        Style plain = selected ? STYLE_SELECTED : STYLE_PLAIN;
        Area name = { row.top, row.left + 1, 1, row.cols - STATE_COLS - DISK_COLS - 2 };
        screen_fill(row, plain);
        if (json_get_uint(sandbox, "waiting_requests") > 0)
                screen_print(row, selected ? plain : STYLE_WARNING, "!");
        screen_print(name, plain, "%s", text_of(sandbox, "name"));
        screen_print(area_from(row, name.cols + 2), selected ? plain : state_style(sandbox), "%s",
                     text_of(sandbox, "state"));
        scoped_free char *disk = xasprintf("%s ", size_format(json_get_uint(sandbox, "disk_bytes")).text);
        screen_print_right(row, plain, disk);
}

static void draw_sandboxes(const Feed *feed, Area area) {
        size_t count = json_array_size(feed->sandboxes), selected = feed_position(feed);
        size_t first = scroll_to(selected, count, area.rows - 1);
        scoped_free char *title = count < (size_t)area.rows
                                          ? xstrdup("Sandboxes")
                                          : xasprintf("Sandboxes: %zu of %zu", MIN(selected + 1, count), count);
        screen_rule(area, title);
        for (int row = 1; row < area.rows && first < count; row++, first++)
                draw_sandbox(json_array_get(feed->sandboxes, first), first == selected, area_row(area, row));
        if (count == 0 && feed->loaded)
                screen_print(area_row(area, 1), STYLE_FAINT, " None yet. n makes one.");
}

static void draw_requests(const json_t *requests, Area area) {
        size_t count = json_array_size(requests);
        screen_rule(area, count > 0 ? "Requests: Tab answers" : "Requests");
        if (count == 0)
                screen_print(area_row(area, 1), STYLE_FAINT, " None is waiting.");
        for (int i = 0; i + 1 < area.rows && (size_t)i < count; i++) {
                const json_t *request = json_array_get(requests, (size_t)i);
                scoped_free char *summary = request_summary(request);
                if (i + 2 == area.rows && (size_t)i + 1 < count)
                        screen_print(area_row(area, i + 1), STYLE_WARNING, " and %zu more", count - (size_t)i);
                else
                        screen_print(area_row(area, i + 1), STYLE_WARNING, " %s asks for the %s",
                                     text_of(request, "sandbox"), summary);
        }
}

static void draw_log(const json_t *log, Area area) {
        size_t count = json_array_size(log), first = count - MIN(count, (size_t)area.rows - 1);
        screen_rule(area, "Log");
        for (size_t i = first; i < count; i++)
                log_row_draw(json_array_get(log, i), area_from(area_row(area, (int)(i - first) + 1), 1));
}

static const char *draw(Dashboard *dashboard, void *state, Area area) {
        const Feed *feed = &dashboard->feed;
        int list_cols = MIN(MAX(area.cols * 43 / 100, LIST_COLS_MIN), LIST_COLS_MAX);
        int upper_rows = area.rows * 3 / 5, lower_rows = area.rows - upper_rows;
        int request_rows = 1 + (int)MIN(MAX(json_array_size(feed->requests), 1), REQUEST_ROWS_MAX);
        Area upper = { area.top, 0, upper_rows, area.cols }, right = area_from(upper, list_cols + 1);
        Area requests = { area.top + upper_rows, 0, MIN(request_rows, lower_rows - 2), area.cols };

        draw_sandboxes(feed, (Area){ area.top, 0, upper_rows, list_cols });
        screen_rule(right, feed->selected ? feed->selected : "");
        if (feed_detail(feed))
                detail_draw(feed_detail(feed), (Area){ right.top + 1, right.left + 1, right.rows - 1, right.cols - 1 });
        draw_requests(feed->requests, requests);
        draw_log(feed->log, (Area){ requests.top + requests.rows, 0, lower_rows - requests.rows, area.cols });
        screen_divider((Area){ area.top, list_cols, upper_rows + 1, 1 });
        return feed->selected
                       ? "?:keys|q:quit|Enter:attach|n:new|e:edit|s:start|x:stop|l:log|i:details|t:shell|p:pause|d:remove"
                       : "?:keys|q:quit|n:new|l:log";
}

/* Returns whether the press was one that moves the selection. */
static bool move_selection(Feed *feed, Press press) {
        size_t at = feed_position(feed), count = json_array_size(feed->sandboxes);
        if (press.kind == PRESS_UP || press.kind == PRESS_PAGE_UP || press_letter(press) == 'k')
                at -= MIN(at, press.kind == PRESS_PAGE_UP ? PAGE_STEP : 1);
        else if (press.kind == PRESS_DOWN || press.kind == PRESS_PAGE_DOWN || press_letter(press) == 'j')
                at += press.kind == PRESS_PAGE_DOWN ? PAGE_STEP : 1;
        else if (press.kind == PRESS_HOME || press.kind == PRESS_END)
                at = press.kind == PRESS_HOME ? 0 : count;
        else
                return false;
        feed_select(feed, json_get_string(json_array_get(feed->sandboxes, MIN(at, count - 1)), "name"));
        return true;
}

static void act_on_sandbox(Dashboard *dashboard, const char *name, Press press) {
        const json_t *sandbox = feed_detail(&dashboard->feed);
        char letter = press_letter(press);
        if (press.kind == PRESS_ENTER || letter == 't')
                action_attach(dashboard, name, letter == 't');
        else if (letter == 's')
                action_start(dashboard, name);
        else if (letter == 'e')
                wizard_open(dashboard, name);
        else if (letter == 'i')
                reader_open(dashboard, READING_DETAIL);
        else if (letter == 'p' && sandbox)
                action_toggle_pause(dashboard, sandbox);
        else if (letter == 'x' && sandbox)
                action_stop(dashboard, sandbox);
        else if (letter == 'd' && sandbox)
                action_remove(dashboard, sandbox);
}

static void take_press(Dashboard *dashboard, void *state, Press press) {
        char letter = press_letter(press);
        if (letter == 'q' || press.kind == PRESS_INTERRUPT)
                action_quit(dashboard);
        else if (letter == 'r' || press.kind == PRESS_TAB)
                question_open(dashboard);
        else if (letter == 'n')
                wizard_open(dashboard, NULL);
        else if (letter == 'l' || letter == 'o' || letter == '?')
                reader_open(dashboard, letter == 'l' ? READING_LOG : letter == 'o' ? READING_OUTPUT : READING_HELP);
        else if (!move_selection(&dashboard->feed, press) && dashboard->feed.selected)
                act_on_sandbox(dashboard, dashboard->feed.selected, press);
}

void overview_open(Dashboard *dashboard) {
        static const View view = { draw, take_press, free };
        dashboard_show(dashboard, &view, NULL);
}
