/* The ports of sandboxes. A row has sandbox, host_port, remote, port and shared, and the first three are its key. */
#pragma once

#include "daemon/store/store.h"

int store_port_list(Store *store, const char *sandbox, json_t **rows, Error *error);
/* These take over the row. */
int store_port_put(Store *store, json_t *row, Error *error);
int store_port_delete(Store *store, json_t *row, Error *error);
