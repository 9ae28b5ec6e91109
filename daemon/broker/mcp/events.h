/* Reads server-sent events, as the HTML standard defines them. Pure. */
#pragma once

#include <event2/buffer.h>

#include "proto/error.h"

typedef struct Events {
        char *last_id;     /* of the last whole event that had one, or NULL */
        uint64_t retry_ms; /* 0 unless the server has said */

        struct evbuffer *line, *data;
        char *id;
        bool begun, after_return, other_type;
} Events;

void events_init(Events *events);
void events_clear(Events *events);
/* For a new connection: forgets an event that was cut short. */
void events_restart(Events *events);
/* Takes from `input` until an event of the type "message" with data is whole. Returns 1 with the data, 0 if `input` is
 * used up, or -EMSGSIZE. */
int events_next(Events *events, struct evbuffer *input, char **data, Error *error);
