/* The link between a gate and its guest agent: many streams over one descriptor, each with a flow-control window of
 * its own. docs/internals.md has the framing. The process must ignore SIGPIPE.
 *
 * A Channel is one connection. Once it has closed, free it and make another. Every callback comes from the loop, and
 * may free the channel. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <jansson.h>

#include "proto/error.h"
#include "proto/limits.h"

#define CHANNEL_WINDOW_BYTES ((uint64_t)LIMIT_CHANNEL_WINDOW_BYTES)
#define CHANNEL_HEADER_BYTES ((uint64_t)LIMIT_CHANNEL_HEADER_BYTES) /* a stream's header, as JSON */

typedef struct Channel Channel;

typedef enum ChannelRole {
        CHANNEL_HOST,  /* on a socket; greets until the guest answers, however long that takes */
        CHANNEL_GUEST, /* on an accepted socket */
        /* On a virtio-serial port, and waits for the host while it is away. When the host leaves or starts again, the
         * channel closes: make the next one at once, on another dup() of the port. */
        CHANNEL_GUEST_SERIAL,
} ChannelRole;

typedef struct ChannelSpec {
        /* The handshake is done. `control` is the stream that goes before all others; pass it to
         * rpc_peer_new_stream(), and free the channel when that peer closes. */
        void (*ready)(Channel *channel, struct bufferevent *control, void *userdata);
        /* The other end opened a stream, which is now yours. `header` is a borrowed, unchecked object. Without this
         * callback, such streams are reset. */
        void (*opened)(Channel *channel, struct bufferevent *stream, json_t *header, void *userdata);
        /* At most once, before or after `ready`, and before any stream hears of it. */
        void (*closed)(Channel *channel, const Error *why, void *userdata);
        /* For a host whose socket is new and loses nothing, as over SSH: it greets once, without padding. */
        bool lossless;
} ChannelSpec;

/* Takes over `fd`. `spec` must outlive the channel. */
Channel *channel_new(struct event_base *base, int fd, ChannelRole role, const ChannelSpec *spec, void *userdata);
/* Does not call `closed`. Streams stay with their owners, who get BEV_EVENT_ERROR from the loop. Accepts NULL. */
void channel_free(Channel *channel);
/* Tells a slow link from a dead one. */
uint64_t channel_bytes_received(const Channel *channel);

/* A stream is a bufferevent with deferred callbacks. Set those and enable EV_READ, as for a socket.
 *
 * Reading: at most CHANNEL_WINDOW_BYTES are ever unread, and the sender goes on only as the input is drained. To push
 *   back, leave bytes there. Set no high read watermark. Never wait for more than half a window before draining.
 * Writing: the output grows while the other end does not read, so stop at a bound of your own. The write callback runs
 *   when it has fallen to the low write watermark.
 * BEV_EVENT_EOF: the other end sends no more, and all that it sent is in the input, even if EV_READ is disabled.
 * BEV_EVENT_ERROR: it reset the stream, or had closed it when you wrote, or the channel is gone. It can come together
 *   with EOF, and the input stays readable.
 *
 * Release a stream with channel_stream_close() or channel_stream_reset(), also after the channel has gone. */
int channel_open(Channel *channel, const json_t *header, struct bufferevent **stream, Error *error);
/* Half-close: the other end gets what was written and then EOF. Write no more. */
void channel_stream_end(struct bufferevent *stream);
/* Frees the stream. What was written is still delivered, however slowly it is read, and then EOF. Accepts NULL. */
void channel_stream_close(struct bufferevent *stream);
/* Frees the stream and drops what is unsent. The other end gets an error. Accepts NULL. */
void channel_stream_reset(struct bufferevent *stream);
