/* What the three parts of the channel share: link.c moves bytes, handshake.c finds the start, stream.c multiplexes. */
#pragma once

#include <event2/buffer.h>

#include "proto/channel/channel.h"
#include "proto/limits.h"

/* A packet is a tag, a type byte, a 24-bit length, a stream number, the payload, and the tag again. The tag comes from
 * the nonce, so a packet that was cut short and completed by another connection's bytes is never delivered. */
#define TAG_BYTES 4
#define PACKET_HEADER_BYTES 12
#define PACKET_PAYLOAD_MAX ((uint64_t)LIMIT_CHANNEL_PACKET_BYTES)
#define PACKET_MAX (PACKET_HEADER_BYTES + PACKET_PAYLOAD_MAX + TAG_BYTES)
#define NONCE_BYTES 16

typedef enum PacketType {
        PACKET_OPEN = 1, /* the header, as JSON */
        PACKET_DATA,
        PACKET_CREDIT, /* 32 bits: how many more bytes may be sent */
        PACKET_END,    /* no more data */
        PACKET_CLOSE,  /* no more packets; a reset unless END came first. The number is free once both have sent it. */
} PacketType;

typedef struct Packet {
        uint8_t type;
        uint32_t stream;
        const uint8_t *payload;
        size_t size;
} Packet;

typedef enum ChannelState {
        STATE_GREETING,
        STATE_GREETED,
        STATE_READY,
        STATE_CLOSED,
} ChannelState;

typedef struct Stream Stream;

struct Channel {
        const ChannelSpec *spec;
        void *userdata;
        unsigned references;
        ChannelRole role;
        ChannelState state;
        struct event_base *base;

        int fd;
        struct event *readable, *writable, *send_soon;
        struct event *timer; /* the host's next greeting, or a serial guest's next look for the host */
        struct evbuffer *output;
        uint8_t *input;
        size_t input_used;

        uint8_t nonce[NONCE_BYTES];
        uint64_t received;
        size_t skipped; /* bytes that came before the end of the handshake */

        Stream *control;
        TAILQ_HEAD(, Stream) streams; /* in the order of their next turn to send */
        size_t n_ours, n_theirs;
        uint32_t last_id;
};

static inline uint32_t be32_read(const uint8_t *bytes) {
        return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

void link_send_soon(Channel *channel);
void link_set_timer(Channel *channel, uint64_t ms);
void link_add_packet(Channel *channel, PacketType type, uint32_t stream, const void *payload, size_t size);
void link_move_data(Channel *channel, uint32_t stream, struct evbuffer *source, size_t size);

void handshake_begin(Channel *channel);
int handshake_host_timer(Channel *channel, Error *error);
/* Returns how many bytes it is done with. 0 means that it needs more. */
int handshake_receive(Channel *channel, const uint8_t *bytes, size_t size, Error *error);

/* Makes the control stream, and returns its owner's end. */
struct bufferevent *streams_begin(Channel *channel);
int streams_receive(Channel *channel, const Packet *packet, Error *error);
/* Adds one stream's next packets to the output. Returns whether any stream had some. */
bool streams_send_next(Channel *channel);
void streams_drop_all(Channel *channel);
