/* TCP on this machine's loopback: listening there, and telling whose a connection is. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

#include "proto/error.h"

#define LOOPBACK_FAMILIES 2
#define PRIVILEGED_PORTS 1024

typedef union Endpoint {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
} Endpoint;

/* 127.0.0.1 for the index 0, and ::1 for 1. Returns its size. */
socklen_t loopback_address(size_t index, uint16_t port, Endpoint *address);

/* Takes the port on both addresses, since "localhost" may mean either. Without IPv6 the second socket is -1. They do
 * not block. -EEXIST: the port is in use. */
int loopback_listen(uint16_t port, int fds[LOOPBACK_FAMILIES], Error *error);
/* Returns a socket that does not block, or a negative errno. */
int loopback_accept(int listener);
/* -EACCES unless the connection comes from loopback and, if it is not `shared`, from a socket that `owner` has open. */
int loopback_check_peer(int fd, uid_t owner, bool shared, Error *error);

/* The part that each system does in its own way. Returns whether `uid` has the socket from `peer` to `self` open. */
int loopback_peer_is(const Endpoint *peer, const Endpoint *self, uid_t uid, Error *error);
