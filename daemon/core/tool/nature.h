/* What a tool is to the monitor: by its server's definition, and by the hints that the server gives for it. */
#pragma once

#include "daemon/core/monitor/monitor.h"

/* `hints` are the tool's annotations, and may be NULL. `globs` name the tools that are destructive without a hint. */
void tool_nature_judge(const json_t *server, const char *tool, const json_t *hints, const json_t *globs, ToolUse *use);

/* Keeps the hints of a server's list of tools. */
void tool_nature_learn(Machine *machine, const json_t *server, const json_t *tools);
/* Returns false if the list that was kept does not have this tool. */
bool tool_nature_recall(const Machine *machine, const json_t *server, const char *tool, ToolUse *use);
