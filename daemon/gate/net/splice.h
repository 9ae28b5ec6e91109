/* Joins two sockets, without copying their bytes. Each direction ends by itself, and silence ends nothing. */
#pragma once

#include <event2/event.h>

#include "daemon/gate/monitor/meter.h"

typedef struct Splice Splice;

/* Takes over both sockets, which must not block. `sniffed` was read from the guest already. `done` runs once, from the
 * loop, and must call splice_free(). `meter` must outlive the splice. */
Splice *splice_start(struct event_base *base, int guest, int origin, Meter *meter, const void *sniffed,
                     size_t sniffed_size, void (*done)(void *userdata), void *userdata);
/* Resets both sockets, unless both directions came to their end. */
void splice_free(Splice *splice);

/* Closes a socket so that its peer sees an error, and not the end of the data. Accepts -1. */
void socket_reset(int *fd);
