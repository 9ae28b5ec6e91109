/* The user's web browser, and the loopback port to which an issuer sends it back. */
#pragma once

#include <event2/http.h>

#include "proto/error.h"

bool browser_exists(void);
/* Starts $BROWSER or the system's opener, and does not wait for it. */
bool browser_open(const char *url);
/* Returns a listening socket on 127.0.0.1. A *port of 0 becomes a free one. */
int browser_listen(uint16_t *port, Error *error);
/* Whether a request comes from this user or root. Others can read the state on a browser's command line, and could
 * answer with a code for an account of their own. */
bool browser_is_own(struct evhttp_request *request);
