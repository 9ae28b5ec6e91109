/* What a guest sends on its channel, and the frames inside the streams. The input is a list of steps, each of a letter,
 * a digit for a stream, a length byte and that many bytes. A step is the guest's or the host's:
 *
 *   r  raw bytes                      g  a greeting with the right nonce: the digit is its step, and a byte its version
 *   1 to 9  a packet of that type     w  half a packet's greatest payload of data, made of the bytes repeated
 *   o  the host opens a stream        s  it sends the bytes
 *   e  it ends a stream               c  it closes one                  x  it resets one
 *   p  it stops reading one, or goes on
 *
 * No stream may hold more than its window, and nothing may follow the channel's end. */
#include <assert.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/channel/private.h"
#include "proto/frame.h"
#include "proto/limits.h"

#define STREAMS 10
#define STEP_HEADER_BYTES 3
#define MARKER "\377sbx-channel\376"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const uint8_t nonce[NONCE_BYTES] = "a nonce, fixed.";
static Channel *channel;
static struct bufferevent *streams[STREAMS]; /* the first is the control stream */

static void on_read(struct bufferevent *stream, void *userdata) {
        struct evbuffer *input = bufferevent_get_input(stream);
        assert(evbuffer_get_length(input) <=
               (stream == streams[0] ? 2 * (size_t)LIMIT_MESSAGE_BYTES : CHANNEL_WINDOW_BYTES));
        uint8_t type;
        size_t size;
        while (frame_next(input, &type, &size) > 0) {
                assert(size <= LIMIT_FRAME_BYTES && size <= evbuffer_get_length(input));
                evbuffer_drain(input, size);
        }
}

static void adopt(struct bufferevent *stream, size_t first) {
        for (size_t i = first; i < STREAMS; i++)
                if (!streams[i]) {
                        streams[i] = stream;
                        bufferevent_setcb(stream, on_read, NULL, NULL, NULL);
                        bufferevent_enable(stream, EV_READ);
                        return;
                }
        channel_stream_reset(stream);
}

static void on_ready(Channel *ready, struct bufferevent *control, void *userdata) {
        assert(channel && !streams[0]);
        adopt(control, 0);
}

static void on_opened(Channel *opener, struct bufferevent *stream, json_t *header, void *userdata) {
        assert(channel && json_is_object(header) && channel->n_theirs <= LIMIT_CHANNEL_STREAMS);
        adopt(stream, 1);
}

static void on_closed(Channel *closed, const Error *why, void *userdata) {
        assert(channel && why->code > 0 && why->message[0]);
        channel_free(ptr_move(&channel));
}

static void add_packet(struct evbuffer *wire, uint8_t type, uint8_t id, const uint8_t *bytes, size_t size) {
        uint8_t header[] = { type, (uint8_t)(size >> 16), (uint8_t)(size >> 8), (uint8_t)size, 0, 0, 0, id };
        evbuffer_add(wire, nonce, TAG_BYTES);
        evbuffer_add(wire, header, sizeof(header));
        evbuffer_add(wire, bytes, size);
        evbuffer_add(wire, nonce, TAG_BYTES);
}

static void guest_step(struct evbuffer *wire, uint8_t letter, uint8_t id, const uint8_t *bytes, size_t size) {
        static uint8_t repeated[PACKET_PAYLOAD_MAX / 2];
        if (letter == 'r') {
                evbuffer_add(wire, bytes, size);
        } else if (letter == 'g' && size > 0) {
                evbuffer_add(wire, MARKER, strlen(MARKER));
                evbuffer_add(wire, (uint8_t[]){ id, bytes[0] }, 2);
                evbuffer_add(wire, nonce, NONCE_BYTES);
        } else if (letter == 'w' && size > 0) {
                memcpy(repeated, bytes, size);
                for (size_t filled = size; filled < sizeof(repeated); filled *= 2)
                        memcpy(repeated + filled, repeated, MIN(filled, sizeof(repeated) - filled));
                add_packet(wire, PACKET_DATA, id, repeated, sizeof(repeated));
        } else if (letter >= '1' && letter <= '9') {
                add_packet(wire, letter - '0', id, bytes, size);
        }
}

static void host_step(uint8_t letter, uint8_t id, const uint8_t *bytes, size_t size) {
        struct bufferevent *stream = streams[id], *opened = NULL;
        if (letter == 'o' && channel) {
                json_auto_t *header = json_object();
                if (channel_open(channel, header, &opened, NULL) == 0)
                        adopt(opened, 1);
        } else if (letter == 'c') {
                channel_stream_close(ptr_move(&streams[id]));
        } else if (letter == 'x') {
                channel_stream_reset(ptr_move(&streams[id]));
        } else if (letter == 's' && stream) {
                bufferevent_write(stream, bytes, size);
        } else if (letter == 'e' && stream) {
                channel_stream_end(stream);
        } else if (letter == 'p' && stream) {
                (bufferevent_get_enabled(stream) & EV_READ ? bufferevent_disable : bufferevent_enable)(stream, EV_READ);
        }
}

static void deliver(struct event_base *base, struct evbuffer *wire, int guest) {
        uint8_t ignored[4 * KIB];
        do {
                evbuffer_write(wire, guest);
                event_base_loop(base, EVLOOP_NONBLOCK);
                while (read(guest, ignored, sizeof(ignored)) > 0)
                        continue;
        } while (channel && evbuffer_get_length(wire) > 0);
        evbuffer_drain(wire, evbuffer_get_length(wire));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        static const ChannelSpec spec = { on_ready, on_opened, on_closed, .lossless = true };
        int ends[2];
        signal(SIGPIPE, SIG_IGN);
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) < 0)
                abort();
        scoped_fd guest = ends[0];
        struct event_base *base = must(event_base_new());
        struct evbuffer *wire = must(evbuffer_new());
        channel = channel_new(base, ends[1], CHANNEL_HOST, &spec, NULL);
        memcpy(channel->nonce, nonce, NONCE_BYTES);

        for (size_t at = 0, length; at + STEP_HEADER_BYTES <= size; at += STEP_HEADER_BYTES + length) {
                uint8_t letter = data[at], id = (uint8_t)(data[at + 1] - '0') % STREAMS;
                length = MIN(data[at + 2], size - at - STEP_HEADER_BYTES);
                guest_step(wire, letter, id, data + at + STEP_HEADER_BYTES, length);
                host_step(letter, id, data + at + STEP_HEADER_BYTES, length);
                deliver(base, wire, guest);
        }

        channel_free(ptr_move(&channel));
        for (size_t i = 0; i < STREAMS; i++)
                channel_stream_close(ptr_move(&streams[i]));
        event_base_loop(base, EVLOOP_NONBLOCK);
        evbuffer_free(wire);
        event_base_free(base);
        return 0;
}
