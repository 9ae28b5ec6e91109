/* The certificate authority of one sandbox, with which its gate signs for the hosts whose TLS it opens. */
#pragma once

#include <jansson.h>

#include "proto/error.h"

/* Gives {"certificate", "key"}, in PEM. */
int authority_create(const char *sandbox_id, json_t **authority, Error *error);
