/* The settings files that owners have accepted. As in store.h, a row is a JSON object. */
#pragma once

#include "daemon/store/store.h"

int store_acceptance_put(Store *store, json_t *row, Error *error);
int store_acceptance_get(Store *store, uid_t owner, const char *path, json_t **row, Error *error); /* or NULL */
int store_acceptance_delete(Store *store, uid_t owner, const char *path, Error *error);
int store_acceptance_list(Store *store, uid_t owner, json_t **rows, Error *error); /* without `settings` */
