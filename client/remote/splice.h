/* Joins a connection of sbxd's protocol to a stream of the SSH link. Each side is read only while the other keeps up.
 * When either ends, the other gets what was sent and is then closed. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/error.h"

/* Takes over both, and frees itself. `ended` may be NULL; it learns whether the stream was the first to end. */
void splice_start(struct bufferevent *stream, int fd, void (*ended)(bool by_stream, void *userdata), void *userdata);

/* The line with which sbxd refuses a whole connection. */
char *refusal_line(const Error *why);
