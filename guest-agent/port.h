/* A stream of the kind "port": one connection from the host to a server on the guest's loopback. */
#pragma once

#include <event2/bufferevent.h>
#include <jansson.h>

/* Takes over the stream. */
void port_attach(struct bufferevent *stream, const json_t *header);
