/* How sbx-guard is started, and how the guest's agent marks the operations with which it wakes watchers.
 *
 * `sbx-guard FOLDER` reads one packet from its standard input, {path, file?, writable, policy}, and answers {} once it
 * is confined and ready, or {error: {code, message, hint}}. */
#pragma once

#include <fcntl.h>

#define GUARD_LISTEN_FD 3 /* sbxd connects here */
#define GUARD_FUSE_FD 4   /* /dev/fuse, mounted */
#define GUARD_LEDGER_FD 5

/* Setting this modification time, and nothing else, changes nothing. Nor does opening the file with these flags next.
 * The guest's kernel still tells its watchers of both. */
#define GUARD_WAKE_SECONDS 1
#define GUARD_WAKE_NANOSECONDS 770077007
#define GUARD_WAKE_FLAGS (O_WRONLY | O_APPEND | O_NONBLOCK | O_DSYNC)
