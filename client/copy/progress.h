/* How far a transfer has got, on standard error: one line that is redrawn on a terminal, and else one now and then. */
#pragma once

#include "proto/util.h"

typedef struct Progress {
        const char *verb;
        uint64_t total, shown_at;
        bool on_terminal, line_open;
} Progress;

Progress progress_begin(const char *verb, uint64_t total);
void progress_show(Progress *progress, uint64_t done);
/* Takes the line away. */
void progress_end(Progress *progress);
