/* Turns plain HTTP/1 for one origin into requests to a proxy. The gate is not trusted to do that: it would learn the
 * proxy's login, and could name any host. Pure. */
#pragma once

#include <event2/buffer.h>

#include "proto/util.h"

typedef struct Forward Forward;

/* For port 80 of `host`. `user` is NULL for no login. */
Forward *forward_new(const char *host, const char *user, const char *password);
void forward_free(Forward *forward);

/* Each takes the next bytes of its direction, and appends what is to be sent on. False: the connection must end. */
bool forward_request(Forward *forward, const char *data, size_t size, struct evbuffer *output);
bool forward_response(Forward *forward, const char *data, size_t size, struct evbuffer *output);
