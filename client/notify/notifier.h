/* Keeps the desktop's prompts in step with the requests that wait, and turns a press into an answer. */
#pragma once

#include "client/link.h"

/* Outlasts sbxd and the notification server. Returns 0 once `stop` is readable, or fails with the desktop. */
int notifier_run(const char *socket, int stop, Error *error);
