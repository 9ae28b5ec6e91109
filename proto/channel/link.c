/* The descriptor under a channel: reads and checks packets, and writes what the streams have to send. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proto/channel/private.h"
#include "proto/io.h"

#define INPUT_BYTES (4 * PACKET_MAX)
#define SERIAL_PAGE_BYTES (4 * KIB)
#define SERIAL_PAGES_PER_READ 32
#define SERIAL_READS_PER_TURN 8
#define WRITES_PER_TURN 16
#define QUEUED_BYTES (64 * KIB) /* little is committed to the wire, so that the control stream never waits long */
#define HOST_AWAY_POLL_MS 50

static void channel_unref(Channel *channel) {
        if (--channel->references > 0)
                return;
        free(channel->input);
        free(channel);
}
DEFINE_SCOPED(Channel, channel_unref);

static Channel *channel_ref(Channel *channel) {
        channel->references++;
        return channel;
}

static void shut(Channel *channel) {
        if (channel->state == STATE_CLOSED)
                return;
        channel->state = STATE_CLOSED;
        streams_drop_all(channel);
        event_free(channel->readable);
        event_free(channel->writable);
        event_free(channel->send_soon);
        event_free(channel->timer);
        evbuffer_free(channel->output);
        fd_close(&channel->fd);
}

static void fail(Channel *channel, const Error *why) {
        shut(channel);
        channel->spec->closed(channel, why, channel->userdata);
}

void link_set_timer(Channel *channel, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        evtimer_add(channel->timer, &wait);
}

/* The descriptor gave its end, or an error. */
static void hang_up(Channel *channel) {
        if (channel->role == CHANNEL_GUEST_SERIAL && channel->state != STATE_READY) {
                /* The port reports a hang-up for as long as the host is away, so it cannot be waited on. */
                event_del(channel->readable);
                event_del(channel->writable);
                link_set_timer(channel, HOST_AWAY_POLL_MS);
                return;
        }
        Error why;
        error_format(&why, ENOTCONN, NULL, "the other end hung up");
        fail(channel, &why);
}

/* Sending */

static void add_header(Channel *channel, PacketType type, uint32_t stream, size_t size) {
        uint32_t header[] = { 0, htonl((uint32_t)type << 24 | (uint32_t)size), htonl(stream) };
        memcpy(header, channel->nonce, TAG_BYTES);
        evbuffer_add(channel->output, header, sizeof(header));
}

void link_add_packet(Channel *channel, PacketType type, uint32_t stream, const void *payload, size_t size) {
        add_header(channel, type, stream, size);
        if (size > 0)
                evbuffer_add(channel->output, payload, size);
        evbuffer_add(channel->output, channel->nonce, TAG_BYTES);
}

void link_move_data(Channel *channel, uint32_t stream, struct evbuffer *source, size_t size) {
        /* A serial port takes each piece of a writev() as a message of its own, which costs more than a small copy. */
        if (size < 4 * KIB) {
                link_add_packet(channel, PACKET_DATA, stream, evbuffer_pullup(source, (ev_ssize_t)size), size);
                evbuffer_drain(source, size);
                return;
        }
        add_header(channel, PACKET_DATA, stream, size);
        evbuffer_remove_buffer(source, channel->output, size);
        evbuffer_add(channel->output, channel->nonce, TAG_BYTES);
}

void link_send_soon(Channel *channel) {
        if (!event_pending(channel->writable, EV_WRITE, NULL))
                event_active(channel->send_soon, 0, 0);
}

static void on_writable(evutil_socket_t fd, short what, void *userdata) {
        Channel *channel = userdata;
        for (unsigned i = 0; i < WRITES_PER_TURN; i++) {
                while (evbuffer_get_length(channel->output) < QUEUED_BYTES && streams_send_next(channel))
                        continue;
                if (evbuffer_get_length(channel->output) == 0)
                        return;
                if (evbuffer_write(channel->output, channel->fd) > 0)
                        continue;
                if (errno == EAGAIN || errno == EINTR)
                        break;
                /* What the other end sent before it left is still to be read, and then the reader reports the end. */
                evbuffer_drain(channel->output, evbuffer_get_length(channel->output));
                if (errno != EPIPE && errno != ECONNRESET)
                        hang_up(channel);
                return;
        }
        event_add(channel->writable, NULL);
}

/* Receiving */

static int refuse_bytes(const uint8_t *tag, Error *error) {
        if (be32_read(tag) == 0)
                return error_set(error, ECONNRESET, NULL, "the other end started again");
        return error_set(error, EPROTO, NULL, "the channel is garbled");
}

/* Returns the packet's whole size, or 0 if it needs more bytes. */
static int packet_receive(Channel *channel, const uint8_t *bytes, size_t size, Error *error) {
        if (size >= TAG_BYTES && memcmp(bytes, channel->nonce, TAG_BYTES) != 0)
                return refuse_bytes(bytes, error);
        if (size < PACKET_HEADER_BYTES)
                return 0;

        Packet packet = { .type = bytes[4],
                          .size = be32_read(bytes + 4) & 0xffffff,
                          .stream = be32_read(bytes + 8),
                          .payload = bytes + PACKET_HEADER_BYTES };
        if (packet.size > PACKET_PAYLOAD_MAX)
                return error_set(error, EPROTO, NULL, "the channel is garbled: a packet of %zu bytes", packet.size);
        size_t whole = PACKET_HEADER_BYTES + packet.size + TAG_BYTES;
        if (size < whole)
                return 0;
        if (memcmp(packet.payload + packet.size, channel->nonce, TAG_BYTES) != 0)
                return refuse_bytes(packet.payload + packet.size, error);

        int r = streams_receive(channel, &packet, error);
        return r < 0 ? r : (int)whole;
}

static int receive_next(Channel *channel, const uint8_t *bytes, size_t size, Error *error) {
        if (channel->state == STATE_READY)
                return packet_receive(channel, bytes, size, error);

        int r = handshake_receive(channel, bytes, size, error);
        if (r > 0 && channel->state == STATE_READY)
                channel->spec->ready(channel, streams_begin(channel), channel->userdata);
        return r;
}

/* A virtio-serial port gives one page for each part of a read, and stops after a part that it has not filled. */
static ssize_t read_pages(int fd, uint8_t *room, size_t size) {
        struct iovec pages[SERIAL_PAGES_PER_READ];
        size_t count = 0;
        for (size_t at = 0; at < size && count < N_ELEMENTS(pages); at += SERIAL_PAGE_BYTES)
                pages[count++] = (struct iovec){ room + at, MIN(size - at, SERIAL_PAGE_BYTES) };
        return readv(fd, pages, (int)count);
}

/* Returns false at the end of the input. */
static bool read_some(Channel *channel) {
        size_t before = channel->input_used;
        bool serial = channel->role == CHANNEL_GUEST_SERIAL;
        for (unsigned i = 0; i < (serial ? SERIAL_READS_PER_TURN : 1) && channel->input_used < INPUT_BYTES; i++) {
                uint8_t *room = channel->input + channel->input_used;
                size_t size = INPUT_BYTES - channel->input_used;
                ssize_t n = serial ? read_pages(channel->fd, room, size) : read(channel->fd, room, size);
                if (n <= 0)
                        return channel->input_used > before || (n < 0 && (errno == EAGAIN || errno == EINTR));
                channel->input_used += (size_t)n;
                channel->received += (size_t)n;
        }
        return true;
}

uint64_t channel_bytes_received(const Channel *channel) {
        return channel->received;
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        scoped(channel_unref) Channel *channel = channel_ref(userdata);
        if (!read_some(channel)) {
                hang_up(channel);
                return;
        }

        size_t done = 0;
        for (int r = 1; r > 0 && channel->state != STATE_CLOSED; done += (size_t)r) {
                Error why;
                r = receive_next(channel, channel->input + done, channel->input_used - done, &why);
                if (r < 0) {
                        fail(channel, &why);
                        return;
                }
        }
        channel->input_used -= done;
        if (done > 0)
                memmove(channel->input, channel->input + done, channel->input_used);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        Channel *channel = userdata;
        Error why;
        if (channel->role != CHANNEL_HOST) {
                event_add(channel->readable, NULL);
                link_send_soon(channel);
        } else if (handshake_host_timer(channel, &why) < 0) {
                fail(channel, &why);
        }
}

Channel *channel_new(struct event_base *base, int fd, ChannelRole role, const ChannelSpec *spec, void *userdata) {
        Channel *channel = xnew(Channel);
        *channel = (Channel){
                .spec = spec,
                .userdata = userdata,
                .references = 1,
                .role = role,
                .base = base,
                .fd = fd,
                .readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, channel)),
                .writable = must(event_new(base, fd, EV_WRITE, on_writable, channel)),
                .send_soon = must(event_new(base, -1, 0, on_writable, channel)),
                .timer = must(evtimer_new(base, on_timer, channel)),
                .output = must(evbuffer_new()),
                .input = xcalloc(INPUT_BYTES, 1),
                .last_id = role == CHANNEL_HOST ? 1 : 0,
        };
        TAILQ_INIT(&channel->streams);
        fd_set_nonblocking(fd, true);
        event_add(channel->readable, NULL);
        handshake_begin(channel);
        return channel;
}

void channel_free(Channel *channel) {
        if (!channel)
                return;
        shut(channel);
        channel_unref(channel);
}
