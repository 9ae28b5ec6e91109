/* The question about one call of a tool. */
#pragma once

#include "daemon/core/request.h"

typedef struct ToolQuestion {
        const char *server, *tool;
        const char *target;    /* SERVER/TOOL */
        const char *arguments; /* as JSON */
        uint64_t session;
} ToolQuestion;

/* Puts it to the user. The caller is its only waiter, until request_leave(). */
int tool_question_put(Sandbox *sandbox, const ToolQuestion *question, Request **request, Error *error);
