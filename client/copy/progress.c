#include "client/copy/progress.h"

#include <stdio.h>
#include <unistd.h>

#include "proto/units.h"

#define TERMINAL_PROGRESS_MS 200
#define LOG_PROGRESS_MS 5000

Progress progress_begin(const char *verb, uint64_t total) {
        return (Progress){ verb, total, now_monotonic_ms(), isatty(STDERR_FILENO) };
}

void progress_show(Progress *progress, uint64_t done) {
        uint64_t now = now_monotonic_ms();
        if (now - progress->shown_at < (progress->on_terminal ? TERMINAL_PROGRESS_MS : LOG_PROGRESS_MS))
                return;
        progress_end(progress);
        fprintf(stderr, "%s %s of %s%s", progress->verb, size_format(done).text,
                size_format(MAX(done, progress->total)).text, progress->on_terminal ? "" : "\n");
        progress->shown_at = now;
        progress->line_open = progress->on_terminal;
}

void progress_end(Progress *progress) {
        if (progress->line_open)
                fputs("\r\033[K", stderr);
        progress->line_open = false;
}
