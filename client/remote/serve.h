/* The server's end of the SSH link. It runs as the user who logged in, so sbxd knows its connections as theirs. */
#pragma once

#include "proto/rpc.h"

/* Serves the channel on standard input and output, until that ends or falls silent. */
int serve_run(const char *socket, Error *error);

/* Returns a connection to sbxd. */
int serve_connect(const char *socket, Error *error);
/* What the other machine may ask about this one. The peer's userdata begins with the socket's path. */
extern const RpcMethod serve_methods[];
