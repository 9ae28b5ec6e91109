/* Finds the start of a connection in a stream that has no clean beginning. Over virtio-serial, bytes are lost while
 * one end is away, bytes of an earlier connection still arrive, and the guest may see no hang-up in between. So each
 * end skips everything up to a greeting, and the host's fresh nonce tells this connection's greetings from old ones.
 *
 * HELLO is repeated until a WELCOME comes. START and READY are each sent once, and packets follow directly. */
#include <string.h>

#include "proto/channel/private.h"
#include "proto/guest.h"
#include "proto/limits.h"

#define MARKER "\377sbx-channel\376"
#define MARKER_BYTES (sizeof(MARKER) - 1)
#define HELLO_INTERVAL_MS 100
#define READY_TIMEOUT_MS 30000
#define SKIPPED_MAX ((uint64_t)LIMIT_HANDSHAKE_BYTES) /* far more than the buffers between the two ends can hold */

typedef struct Greeting {
        char marker[MARKER_BYTES];
        uint8_t step;
        uint8_t version; /* in HELLO the host's highest; afterwards the one agreed on */
        uint8_t nonce[NONCE_BYTES];
} Greeting;

enum {
        STEP_HELLO = 1,
        STEP_WELCOME,
        STEP_START,
        STEP_READY,
};

static void greet(Channel *channel, uint8_t step, uint8_t version) {
        Greeting greeting = { .step = step, .version = version };
        memcpy(greeting.marker, MARKER, MARKER_BYTES);
        memcpy(greeting.nonce, channel->nonce, NONCE_BYTES);
        evbuffer_add(channel->output, &greeting, sizeof(greeting));
        link_send_soon(channel);
}

/* Completes any packet of an earlier connection that the other end still waits for, and so makes it start again. */
static void pad(Channel *channel) {
        scoped_free void *zeros = xcalloc(PACKET_MAX, 1);
        evbuffer_add(channel->output, zeros, PACKET_MAX);
        link_send_soon(channel);
}

void handshake_begin(Channel *channel) {
        if (channel->role == CHANNEL_HOST) {
                random_bytes(channel->nonce, NONCE_BYTES);
                channel->nonce[0] |= 1; /* so that padding is never a tag */
                link_set_timer(channel, 0);
        } else if (channel->role == CHANNEL_GUEST_SERIAL) {
                pad(channel);
        }
}

int handshake_host_timer(Channel *channel, Error *error) {
        if (channel->state == STATE_GREETED)
                return error_set(error, ETIMEDOUT, NULL, "the guest did not finish the handshake");
        if (channel->spec->lossless) {
                greet(channel, STEP_HELLO, GUEST_PROTOCOL_VERSION);
                return 0;
        }
        if (evbuffer_get_length(channel->output) == 0) {
                pad(channel);
                greet(channel, STEP_HELLO, GUEST_PROTOCOL_VERSION);
        }
        link_set_timer(channel, HELLO_INTERVAL_MS);
        return 0;
}

static int host_receive(Channel *channel, const Greeting *greeting, Error *error) {
        if (memcmp(greeting->nonce, channel->nonce, NONCE_BYTES) != 0)
                return 0;
        if (greeting->version < 1 || greeting->version > GUEST_PROTOCOL_VERSION)
                return error_set(error, EPROTO, "Restart the sandbox.", "the guest speaks version %u of the channel",
                                 greeting->version);

        if (greeting->step == STEP_WELCOME && channel->state == STATE_GREETING) {
                channel->state = STATE_GREETED;
                greet(channel, STEP_START, greeting->version);
                link_set_timer(channel, READY_TIMEOUT_MS);
        } else if (greeting->step == STEP_READY && channel->state == STATE_GREETED) {
                channel->state = STATE_READY;
                event_del(channel->timer);
        }
        return 0;
}

static void guest_receive(Channel *channel, const Greeting *greeting) {
        uint8_t version = MIN(greeting->version, GUEST_PROTOCOL_VERSION);
        if (greeting->step == STEP_HELLO) {
                memcpy(channel->nonce, greeting->nonce, NONCE_BYTES);
                channel->state = STATE_GREETED;
                if (evbuffer_get_length(channel->output) < 2 * PACKET_MAX) /* else the host will ask again */
                        greet(channel, STEP_WELCOME, version);
        } else if (greeting->step == STEP_START && channel->state == STATE_GREETED &&
                   memcmp(greeting->nonce, channel->nonce, NONCE_BYTES) == 0) {
                channel->state = STATE_READY;
                greet(channel, STEP_READY, version);
        }
}

int handshake_receive(Channel *channel, const uint8_t *bytes, size_t size, Error *error) {
        if (size < sizeof(Greeting))
                return 0;

        const uint8_t *marker = memmem(bytes, size, MARKER, MARKER_BYTES);
        size_t used = marker ? (size_t)(marker - bytes) : size - MARKER_BYTES;
        if (marker == bytes) {
                Greeting greeting;
                memcpy(&greeting, bytes, sizeof(greeting));
                if (channel->role != CHANNEL_HOST)
                        guest_receive(channel, &greeting);
                else if (host_receive(channel, &greeting, error) < 0)
                        return -EPROTO;
                /* A greeting that was cut short may have the next one inside it. */
                used = channel->state == STATE_READY ? sizeof(greeting) : MARKER_BYTES;
        }

        channel->skipped += used;
        if (channel->role == CHANNEL_HOST && channel->skipped > SKIPPED_MAX)
                return error_set(error, EPROTO, NULL, "the guest flooded the channel instead of answering");
        return (int)used;
}
