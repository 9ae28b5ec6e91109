/* From a name's addresses to a TCP connection, without a proxy. Nothing here decides what may be reached. */
#pragma once

#include "daemon/broker/job.h"
#include "daemon/broker/resolve.h"

/* Each address gets a head start over the next, and the first to connect wins. Set `list` and `port`, and zero the
 * rest.
 */
typedef struct Race {
        const AddressList *list;
        uint16_t port;
        struct pollfd sockets[LIMIT_DIAL_ADDRESSES + 1];
        size_t started, pending;
        uint64_t next_start;
        int failure; /* the most telling one, and whose it is */
        size_t failed;
} Race;

/* Goes by the sockets' `revents`, and starts what is due. Returns the winner's index or a negative errno. After
 * -EINPROGRESS, poll the started sockets for at most race_wait_ms(), which is -1 for no bound, and call it again. */
int race_advance(Race *race);
int race_wait_ms(const Race *race);
/* Takes an outcome of race_advance(), or an error of the caller's. Returns the winner's socket, non-blocking, sets
 * *winner to its address, and closes the rest. */
int race_finish(Race *race, int outcome, Address *winner, Error *error);

/* A whole race, on a job's thread. */
int connect_any(const Job *job, const AddressList *list, uint16_t port, Address *winner, Error *error);
/* For a connection that may be silent for hours, and carries what a user types. */
void socket_tune(int fd);
