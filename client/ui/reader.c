/* The views that only show a long text. */
#include "client/print.h"
#include "client/ui/detail.h"
#include "client/ui/views.h"

typedef struct Reader {
        Reading reading;
        Scroll scroll;
        bool denied_only;
} Reader;

static void describe_detail(const Dashboard *dashboard, const Reader *reader, Page *page) {
        const json_t *sandbox = feed_detail(&dashboard->feed);
        if (!sandbox)
                return;
        page_add(page, STYLE_BOLD, "Name    ", "%s", text_of(sandbox, "name"));
        detail_describe(sandbox, page);
}

static void describe_log(const Dashboard *dashboard, const Reader *reader, Page *page) {
        size_t i;
        json_t *row;
        json_array_foreach(dashboard->feed.log, i, row)
                if (!reader->denied_only || streq(text_of(row, "decision"), "deny"))
                        log_row_describe(row, page);
}

static void describe_output(const Dashboard *dashboard, const Reader *reader, Page *page) {
        size_t end = dashboard->n_output;
        for (size_t i = end - MIN(end, LIMIT_DASHBOARD_OUTPUT_LINES); i < end; i++) {
                const OutputLine *line = &dashboard->output[i % LIMIT_DASHBOARD_OUTPUT_LINES];
                page_add_said(page, line->style, line->said);
        }
}

static void describe_keys(const Dashboard *dashboard, const Reader *reader, Page *page) {
        static const char *const keys[][2] = {
                { "Up, Down   ", "Select a sandbox. So do k and j." },
                { "Enter      ",
                  "Return to its newest terminal session, or else start its agent or a shell. There, Ctrl-] opens a menu to detach." },
                { "t          ", "Open a shell in it." },
                { "s, x       ", "Start it, or stop it." },
                { "p          ", "Pause it, or let it go on." },
                { "n, e       ", "Make a new sandbox, or edit this one." },
                { "d          ", "Remove it. Says what is lost, and asks." },
                { "i          ", "Show all that it can reach." },
                { "Tab, r     ", "Read and answer the waiting requests." },
                { "l          ", "Show the log." },
                { "o          ", "Show the output of builds and starts." },
                { "Ctrl-L     ", "Draw the screen again." },
                { "Ctrl-Z     ", "Suspend the dashboard." },
                { "q          ", "Quit. Sandboxes go on running." },
        };
        for (size_t i = 0; i < N_ELEMENTS(keys); i++)
                page_add(page, STYLE_PLAIN, keys[i][0], "%s", keys[i][1]);
}

#define SCROLL_KEYS "Esc:back|Up/Down:scroll|PgUp/PgDn:page"

static const struct {
        const char *title, *keys;
        void (*describe)(const Dashboard *dashboard, const Reader *reader, Page *page);
        bool grows;
} readings[] = {
        [READING_DETAIL] = { "Sandbox", SCROLL_KEYS, describe_detail },
        [READING_LOG] = { "Log", SCROLL_KEYS "|End:follow|d:only denied", describe_log, true },
        [READING_OUTPUT] = { "Output", SCROLL_KEYS "|End:follow", describe_output, true },
        [READING_HELP] = { "Keys", SCROLL_KEYS, describe_keys },
};

static const char *draw(Dashboard *dashboard, void *state, Area area) {
        Reader *reader = state;
        scoped_page page = { .width = area.cols - 2 };
        readings[reader->reading].describe(dashboard, reader, &page);
        scroll_draw(&reader->scroll, area,
                    reader->denied_only ? "Log: only what was denied" : readings[reader->reading].title, &page);
        return readings[reader->reading].keys;
}

static void take_press(Dashboard *dashboard, void *state, Press press) {
        Reader *reader = state;
        if (press_leaves(press) || press.kind == PRESS_ENTER)
                overview_open(dashboard);
        else if (press.kind == PRESS_TAB)
                question_open(dashboard);
        else if (reader->reading == READING_LOG && press_letter(press) == 'd')
                reader->denied_only = !reader->denied_only;
        else
                scroll_press(&reader->scroll, press);
}

static const View view = { draw, take_press, free };

void reader_open(Dashboard *dashboard, Reading reading) {
        Reader *reader = xnew(Reader);
        *reader = (Reader){ reading, { .follows = readings[reading].grows } };
        dashboard_show(dashboard, &view, reader);
}

bool reader_shows(const Dashboard *dashboard, Reading reading) {
        const Reader *reader = dashboard_state(dashboard, &view);
        return reader && reader->reading == reading;
}
