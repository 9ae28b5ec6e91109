/* A stdio server runs on the host, so a sandbox that could write what it runs would be out of its VM. A server's places
 * are where the paths in its command and variables lead, and the symlinks on the way. None may lie in a folder that any
 * sandbox of its owner's can write. */
#pragma once

#include "daemon/core/daemon.h"

/* Waits. Finds the places as they are now, and fails if one is covered. `places` may be NULL. */
int tool_cover_check_command(Daemon *daemon, const Owner *owner, const json_t *command, const json_t *env,
                             json_t **places, Error *error);
/* Fails if a writable grant of this folder would cover a place, as it was when its server was added. */
int tool_cover_check_folder(Daemon *daemon, uid_t owner, const char *folder, Error *error);
