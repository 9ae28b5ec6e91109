/* The process's one connection to libvirt. The embedded driver cannot be opened twice or shut down, so the connection
 * lasts as long as the process. */
#pragma once

#include <libvirt/libvirt.h>
#include <libvirt/virterror.h>

#include "proto/error.h"

/* Returns a reference for virConnectClose(). Connects again if libvirtd has gone away. With a NULL `uri`, opens the
 * embedded driver at `root`. */
int connection_get(const char *uri, const char *root, virConnectPtr *connection, Error *error);
/* Ends the QEMUs with which an earlier sbxd's embedded driver was probing when it died. They would wait for ever. */
void connection_end_probes(const char *root);
/* Turns this thread's last libvirt error into an Error. */
int connection_error(Error *error, const char *what);
