/* A command whose output is a secret. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/route.h"

/* The output lacks its last newline. Nothing of its process group outlives the call. */
int command_run(const Job *job, const char *command, const Route *route, char **output, Error *error);
/* The last line of a failed command's complaints, without `output` or what looks like a token. Pure. */
char *command_last_words(const char *complaints, const char *output);
