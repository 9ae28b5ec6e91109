/* The recent events of a sandbox, by which a question explains itself. Each kind keeps its own last few targets, so a
 * flood of one kind cannot push out another: {KIND: {TARGET: {"time", "count"}}}. */
#pragma once

#include "daemon/core/monitor/tally.h"

void chain_add(json_t *history, const Event *event);
/* The events that led to a trigger, oldest first: [{"time", "event", "target", "count", "text"}]. */
json_t *chain_behind(const json_t *history, const json_t *trigger);
/* "send to example.com:443": what the event would do. */
char *event_describe(const Event *event);
