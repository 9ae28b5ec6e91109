/* How sbxd talks to sbx-share: one order and one answer, each a JSON object in one packet on the helper's standard
 * input. Nothing of a user's goes on a command line, where other users could read it.
 *
 *   resolve  {owner, path, follow}      ->  {path, links, home, can_write} and the pinned descriptor
 *   serve    {owner, writable, guard?}  ->  {}      `guard` is the packet of proto/guard.h
 *
 * A failure is answered with {error: {code, message, hint}}. */
#pragma once

#include <jansson.h>

#include "daemon/host/host.h"

/* `sbx-share serve` starts with these descriptors. */
#define SHARE_LISTEN_FD 3
#define SHARE_FOLDER_FD 4
/* With a guard, also with these. */
#define SHARE_CONTROL_FD 5
#define SHARE_LEDGER_FD 6
#define SHARE_PROGRAM_FD 7 /* sbx-guard */

/* `fd` is a descriptor to pass, or -1. */
int order_send(int socket_fd, const json_t *message, int fd, Error *error);
int order_send_error(int socket_fd, const Error *failure);
/* An answer that holds an error fails with that error. `fd` may be NULL, and gets -1 if none came. */
int order_receive(int socket_fd, unsigned timeout_ms, json_t **message, int *fd, Error *error);

json_t *owner_to_json(const Owner *owner);
int owner_from_json(json_t *json, Owner *owner, Error *error);
