/* Blocking calls on the agent's socket, for its commands and its helper processes. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "proto/error.h"

DEFINE_SCOPED(FILE, fclose);

/* Takes over `params`. Returns the connection on which the answer comes; closing it withdraws the call. */
FILE *call_send(const char *method, json_t *params, Error *error);
int call_receive(FILE *connection, json_t **result, Error *error);
