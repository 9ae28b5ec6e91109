/* Where commands find the carrier of the chosen server: sockets in a folder that only the user can enter. */
#pragma once

#include "proto/error.h"

#define RENDEZVOUS_DATA ".sock"       /* stands for sbxd's own socket */
#define RENDEZVOUS_CONTROL ".control" /* has the carrier's methods */

/* A new carrier has the two listening sockets as these descriptors. */
#define CARRIER_DATA_FD 3
#define CARRIER_CONTROL_FD 4

/* A short name for the chosen server, fit for a file. */
char *rendezvous_name(void);
int rendezvous_path(const char *suffix, char **path, Error *error);
/* Waits for a lock, and returns the descriptor that holds it. */
int rendezvous_lock(const char *suffix, Error *error);
/* Returns a connection to the carrier's control socket. Starts the carrier if there is none. */
int rendezvous_reach_carrier(Error *error);
