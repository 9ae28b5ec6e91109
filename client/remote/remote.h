/* An sbxd on another machine, as the commands see it.
 *
 *   sbxctl -- Unix socket --> carrier == ssh ==> `sbxctl remote serve` -- Unix socket --> sbxd
 *
 * The carrier is one background process for each user and server. It holds one SSH login, which all commands share,
 * and listens on this machine's ports. A process talks to one sbxd, so the choice of server is the process's. */
#pragma once

#include "client/command.h"

extern const Command remote_commands[];

/* `socket` is the server's, or NULL for its default. Both are borrowed for good. */
int remote_choose(const char *host, const char *socket, Error *error);
/* Each is NULL if sbxd is on this machine. */
const char *remote_host(void);
const char *remote_socket(void);
/* What stands in the place of a socket's path, in messages and wherever one sbxd is told from another. */
const char *remote_address(void);

/* Returns a socket. The first call logs in if need be, and may let ssh ask the user. Later calls never wait: they fail
 * while the link is down, and have the carrier mend it. */
int remote_connect(Error *error);
/* For a connection that was made at `connected_at` and has closed: whether it went with the SSH link. Sets `error`, to
 * ECONNRESET, only if so. */
bool remote_dropped(uint64_t connected_at, Error *error);

/* The user's home folder on the server. It is borrowed. */
int remote_home(const char **home, Error *error);
/* Calls a method of the carrier. Takes over `params`. */
int remote_call(const char *method, json_t *params, json_t **result, Error *error);
/* Ends the carrier. Returns 0 if there was none, else 1. */
int remote_close(Error *error);
