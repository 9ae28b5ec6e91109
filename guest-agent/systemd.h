/* systemd as the guest's init. A VM boots knowing no sandbox, so the agent is PID 1 at first, and hands that over. */
#pragma once

#include "guest-agent/child.h"

/* For a job: checks that it is installed, and writes the settings that fit it to a sandbox. */
int systemd_prepare(Error *error);
/* Forks, and returns in the child, which is the agent from now on. No job may be running. PID 1 waits for
 * systemd_start(), so that services find the network and the folders. */
int systemd_fork(Error *error);
/* `done` runs once the basic system is up: at once if it is already, or if systemd is not init. */
void systemd_start(JobDone *done, void *userdata);
bool systemd_is_init(void);

/* Stops its services in their order, in the background. */
void systemd_stop(void);
bool systemd_is_stopping(void);
