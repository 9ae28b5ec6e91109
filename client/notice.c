#include "client/notice.h"

#include <unistd.h>

#include "client/describe.h"
#include "client/print.h"
#include "client/terminal.h"

/* Long enough for the guest to finish a repaint, which would wipe the notice at once. */
#define NOTICE_DELAY_MS 300

/* One line that fits the terminal. What the guest chose comes last, and is what gets cut. */
static char *notice_text(const json_t *request) {
        scoped_free char *summary = request_summary(request);
        scoped_free char *raw =
                xasprintf("[sbx] Press Ctrl-] to answer request %s: %s", text_of(request, "id"), summary);
        char *text = text_escape(raw);
        text[text_fit(text, (size_t)terminal_size().cols - 1)] = '\0';
        return text;
}

static void draw_in_line(const json_t *request, Writer *writer) {
        scoped_free char *text = notice_text(request);
        scoped_free char *line = xasprintf("\r\n\033[0;7m%s\033[m\r\n", text);
        writer_add_text(writer, terminal_fd(), line);
}

static void draw_on_top(Notice *notice, const json_t *request, Writer *writer) {
        scoped_free char *text = notice_text(request);
        /* Saving the cursor saves attributes and character set too. */
        scoped_free char *line = xasprintf("\0337\033[H\033(B\033[m\033[2K\033[7m%s\0338", text);
        writer_add_text(writer, terminal_fd(), line);
        free(notice->covering);
        notice->covering = xstrdup(text_of(request, "id"));
}

static void draw(Notice *notice, Watch *watch, Filter *filter, Writer *writer) {
        bool full_screen = filter->modes & MODE_ALTERNATE_SCREEN, is_new = false;
        for (const json_t *request; (request = watch_next_new(watch)); is_new = true)
                if (!full_screen)
                        draw_in_line(request, writer);
        if (is_new)
                writer_add_text(writer, terminal_fd(), "\a");

        /* A program like top paints the ordinary screen, and so wipes a line of it. */
        if (full_screen || (filter->painted && !is_new))
                draw_on_top(notice, json_array_get(watch->waiting, 0), writer);
        filter->painted = false;
}

bool notice_update(Notice *notice, Watch *watch, Filter *filter, bool drew, Writer *writer) {
        uint64_t now = now_monotonic_ms();
        bool outdated = notice->covering && !watch_find(watch, notice->covering);
        if (outdated)
                free(ptr_move(&notice->covering));

        bool unannounced = false;
        size_t i;
        json_t *request;
        json_array_foreach(watch->waiting, i, request)
                unannounced |= !json_object_get(watch->announced, text_of(request, "id"));

        if (json_array_size(watch->waiting) == 0) {
                notice->due = 0;
        } else if (notice->due && now >= notice->due) {
                notice->due = 0;
                draw(notice, watch, filter, writer);
        } else if (!notice->due && (drew || unannounced || outdated)) {
                notice->due = now + NOTICE_DELAY_MS;
        }
        return outdated;
}

void notice_clear(Notice *notice) {
        free(notice->covering);
        *notice = (Notice){ 0 };
}

void notice_say_new(Watch *watch) {
        for (const json_t *request; (request = watch_next_new(watch));) {
                /* A script's error output is no place for the requests of other sessions. */
                const char *asker = json_get_string(request, "session"), *id = text_of(request, "id");
                if (asker && !streq(asker, watch->session) && !isatty(STDERR_FILENO))
                        continue;
                scoped_free char *summary = request_summary(request);
                say("[sbx] A request waits. Answer with `sbxctl approve %s` or `sbxctl deny %s`: %s", id, id, summary);
        }
}
