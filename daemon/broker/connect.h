/* From a name to a TCP connection, without a proxy. Nothing here decides what may be reached. */
#pragma once

#include "daemon/broker/address.h"
#include "daemon/broker/job.h"
#include "proto/limits.h"

typedef struct AddressList {
        size_t count;
        Address items[LIMIT_DIAL_ADDRESSES];
} AddressList;

/* In the host's order of preference, with the two families taking turns. Takes an address too. */
int resolve(const char *host, AddressList *list, Error *error);
/* Returns the first socket that connects, non-blocking, and sets *winner to its address. */
int connect_any(const Job *job, const AddressList *list, uint16_t port, Address *winner, Error *error);
/* For a connection that may be silent for hours, and carries what a user types. */
void socket_tune(int fd);
