/* Diagnostics on standard error, one escaped line each. Decisions go to the audit log instead. */
#pragma once

#include "proto/util.h"

void log_set_program(const char *name);
void log_line(const char *level, const char *format, ...) PRINTF_LIKE(2, 3);

#define log_info(...) log_line("", __VA_ARGS__)
#define log_warning(...) log_line("warning: ", __VA_ARGS__)
#define log_error(...) log_line("error: ", __VA_ARGS__)
