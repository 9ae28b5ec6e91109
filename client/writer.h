/* Writes standard output and error, in order, on a thread of its own. They are shared with other processes, so they
 * must stay blocking, and yet a slow reader must not hold up input and signals. */
#pragma once

#include <event2/buffer.h>

#include "proto/error.h"

typedef struct Writer Writer;

int writer_new(Writer **writer, Error *error);
/* Drops what is queued. If the thread is stuck in a write, it is left to end with the process. */
void writer_free(Writer *writer);

/* Empties `data`. The caller bounds the queue, by writer_backlog(). */
void writer_add(Writer *writer, int fd, struct evbuffer *data);
void writer_add_text(Writer *writer, int fd, const char *text);
size_t writer_backlog(Writer *writer);
/* Waits until the backlog is gone. */
void writer_drain(Writer *writer);

/* Readable after a write has ended. writer_collect() clears that, and returns 0 or the first failure. */
int writer_fd(const Writer *writer);
int writer_collect(Writer *writer);
