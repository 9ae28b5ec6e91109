/* Work that waits, done in a child process. It can be straight-line code that the commands use too, while the dashboard
 * goes on drawing. What it says on standard error comes back as lines. */
#pragma once

#include "client/link.h"

/* Runs in the child, with a connection of its own. May set *result. */
typedef int Work(Link *link, const json_t *params, json_t **result, Error *error);

typedef struct Task {
        pid_t pid;
        bool has_terminal;
        int output_fd, answer_fd; /* -1 after their ends */
        struct evbuffer *output, *answer;
} Task;

/* With `has_terminal` the child gets the standard streams. Without, it has no input, and so asks nothing. */
int task_start(const char *socket, Work *work, const json_t *params, bool has_terminal, Task **task, Error *error);
/* Ends the child, if it still runs. */
void task_free(Task *task);

/* Reads what has come, without waiting. */
void task_read(Task *task);
/* A new string, or NULL if no whole line has come. */
char *task_next_line(Task *task);
bool task_has_ended(const Task *task);
/* What the work returned, once it has ended. */
int task_outcome(Task *task, json_t **result, Error *error);
