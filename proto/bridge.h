/* Joins a plain stream of bytes, such as a TCP connection, to a stream of frames. Each direction ends by itself, and
 * each side is read only while the other keeps up. The frames tell a whole stream from one that was cut short. The
 * process must ignore SIGPIPE. */
#pragma once

#include <event2/bufferevent.h>

#include "proto/error.h"

typedef struct Bridge Bridge;

typedef struct BridgeSpec {
        /* The guest's end, which takes input and sends output. It is done once both have ended, and its owner then
         * sends the last frame. The other end is done when that frame comes. */
        bool serves;
        /* Once, from the loop. `why` is NULL after a proper end. May free the bridge. */
        void (*done)(const Error *why, void *userdata);
        /* Optional. Gets FRAME_ERROR_OUTPUT. */
        void (*complained)(const char *untrusted, size_t size, void *userdata);
} BridgeSpec;

/* Borrows `frames` and sets its callbacks. Borrows `from` and `to`, which must not block and may be one socket. */
Bridge *bridge_new(struct bufferevent *frames, int from, int to, const BridgeSpec *spec, void *userdata);
void bridge_free(Bridge *bridge); /* accepts NULL */

/* Readies a TCP socket: small writes are not delayed, and its peer sees a reset unless bridge_socket_close() is told
 * that the stream is `whole`. That holds also if this process is killed. */
void bridge_socket_prepare(int fd);
void bridge_socket_close(int *fd, bool whole);
