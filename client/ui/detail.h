/* A sandbox and a row of the log, in words. Sandboxes are as feed_detail() gives them. */
#pragma once

#include <jansson.h>

#include "client/ui/screen.h"

/* All that it can reach first, each kind with a share of the area, and other facts in what is left. */
void detail_draw(const json_t *sandbox, Area area);
/* All of it. */
void detail_describe(const json_t *sandbox, Page *page);

Style state_style(const json_t *sandbox);
/* On one line, which is cut; and whole, with the command that would allow what was denied. */
void log_row_draw(const json_t *row, Area area);
void log_row_describe(const json_t *row, Page *page);
