/* The administrator's settings and CAs, read at the start and again on request. */
#pragma once

#include "daemon/core/daemon.h"

/* Sets daemon->config, which then never moves, and daemon->trust. For `path`, see config_load(). */
int reload_open(Daemon *daemon, const char *path, const char *helper_dir, Error *error);
/* Waits. A failure changes nothing. Gives the keys that have changed but take effect only at the next start. */
int reload(Daemon *daemon, json_t **needs_restart, Error *error);
/* The same from a new task, which only logs how it went. */
void reload_in_background(Daemon *daemon);
