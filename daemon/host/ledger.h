/* The files in which guards note what a sandbox changed, one for each granted path. They lie beside the sandbox's
 * disks, and go with them. sbxd only opens them. */
#pragma once

#include "daemon/host/host.h"

/* Returns a descriptor for reading and writing. */
int ledger_open(Host *host, const char *sandbox, const char *path, bool create, Error *error);
/* For reading. */
int ledgers_open_all(Host *host, const char *sandbox, int **fds, size_t *count, Error *error);
