/* Starting an agent in a session. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct Launch {
        json_t *command; /* as the user would type it */
        json_t *wrapped; /* what the guest runs: the same, after the agent's `prepare` script */
        json_t *env;     /* for that script */
} Launch;

/* Waits. Gives the sandbox the agent's secret, if it lacks it. `arguments` may be NULL. */
int launch_prepare(Sandbox *sandbox, const Caller *caller, const char *agent, const json_t *arguments, Launch *launch,
                   Error *error);
void launch_clear(Launch *launch);
#define scoped_launch __attribute__((cleanup(launch_clear))) Launch
