/* A guest asks for a folder or a file, which may be a hidden one. It learns only whether it got it: a path that does
 * not exist, or can never be shared, is put to the user like any other. */
#pragma once

#include "daemon/core/machine.h"

/* Waits. Gives {"granted"}, with "path" and "writable" if it was. */
int folder_request(Machine *machine, uint64_t session, const char *path, bool writable, GuestText reason,
                   json_t **result, Error *error);
