/* The streams of a channel: their windows, their turns to send, and their ends.
 *
 * A stream's owner holds one half of a bufferevent pair, and the channel the other. Data bypasses the pair where it
 * can: it is sent straight from the owner's output, and appended straight to the owner's input, where a trickle of
 * tiny packets shares one allocation. Packets are made only when the wire has room, from each stream's state, so
 * nothing that the other end does can grow a queue. */
#include <arpa/inet.h>
#include <string.h>

#include "proto/channel/private.h"
#include "proto/limits.h"
#include "proto/rpc.h"

#define CONTROL_ID 0                                   /* the host's other streams are odd, and the guest's even */
#define CONTROL_WINDOW_BYTES (2 * LIMIT_MESSAGE_BYTES) /* its reader waits for a whole message */
#define BLOCKS_PER_PACKET 8

struct Stream {
        TAILQ_ENTRY(Stream) link;
        Channel *channel;
        uint32_t id;
        /* Its output holds what came while the owner was not reading. Its input holds what the owner wrote last. */
        struct bufferevent *inner;
        char *header; /* until it is sent */

        size_t window;
        size_t may_send, may_receive;
        size_t consumed; /* and not yet credited */

        bool ending;   /* the owner writes no more */
        bool released; /* the owner has let go */
        bool sent_end, sent_close;
        bool got_end, got_close;
};

static struct bufferevent *owner_end(const Stream *stream) {
        return stream->released ? NULL : bufferevent_pair_get_partner(stream->inner);
}

/* NULL once the channel has gone. */
static Stream *stream_of(struct bufferevent *outer) {
        struct bufferevent *inner = bufferevent_pair_get_partner(outer);
        void *stream = NULL;
        if (inner)
                bufferevent_getcb(inner, NULL, NULL, NULL, &stream);
        return stream;
}

static bool id_is_ours(const Channel *channel, uint32_t id) {
        return id % 2 == (channel->role == CHANNEL_HOST);
}

static size_t *stream_counter(Channel *channel, uint32_t id) {
        return id_is_ours(channel, id) ? &channel->n_ours : &channel->n_theirs;
}

static Stream *stream_find(const Channel *channel, uint32_t id) {
        Stream *stream;
        TAILQ_FOREACH(stream, &channel->streams, link)
                if (stream->id == id)
                        return stream;
        return NULL;
}

static void stream_consume(Stream *stream, size_t size) {
        stream->consumed += size;
        if (stream->consumed >= stream->window / 4)
                link_send_soon(stream->channel);
}

static void on_owner_read(struct evbuffer *buffer, const struct evbuffer_cb_info *change, void *userdata) {
        stream_consume(userdata, change->n_deleted);
}

static void on_owner_wrote(struct evbuffer *buffer, const struct evbuffer_cb_info *change, void *userdata) {
        Stream *stream = userdata;
        if (change->n_added == 0)
                return;
        if (stream->got_close)
                bufferevent_trigger_event(owner_end(stream), BEV_EVENT_ERROR | BEV_EVENT_WRITING, 0);
        else
                link_send_soon(stream->channel);
}

/* The owner flushed with BEV_FINISHED. */
static void on_owner_finished(struct bufferevent *inner, short what, void *userdata) {
        Stream *stream = userdata;
        stream->ending = true;
        link_send_soon(stream->channel);
}

static Stream *stream_new(Channel *channel, uint32_t id) {
        struct bufferevent *pair[2] = { NULL };
        bufferevent_pair_new(channel->base, BEV_OPT_DEFER_CALLBACKS, pair);
        size_t window = id == CONTROL_ID ? CONTROL_WINDOW_BYTES : CHANNEL_WINDOW_BYTES;
        Stream *stream = xnew(Stream);
        *stream = (Stream){ .channel = channel,
                            .id = id,
                            .inner = must(pair[0]),
                            .window = window,
                            .may_send = window,
                            .may_receive = window };
        bufferevent_setcb(stream->inner, NULL, NULL, on_owner_finished, stream);
        must(evbuffer_add_cb(bufferevent_get_input(pair[1]), on_owner_read, stream));
        must(evbuffer_add_cb(bufferevent_get_output(pair[1]), on_owner_wrote, stream));
        TAILQ_INSERT_TAIL(&channel->streams, stream, link);
        if (id != CONTROL_ID)
                ++*stream_counter(channel, id);
        return stream;
}

static void stream_disown(Stream *stream) {
        struct bufferevent *outer = owner_end(stream);
        if (outer) {
                evbuffer_remove_cb(bufferevent_get_input(outer), on_owner_read, stream);
                evbuffer_remove_cb(bufferevent_get_output(outer), on_owner_wrote, stream);
        }
        stream->released = true;
}

static void stream_free(Stream *stream) {
        Channel *channel = stream->channel;
        stream_disown(stream);
        TAILQ_REMOVE(&channel->streams, stream, link);
        if (stream->id == CONTROL_ID)
                channel->control = NULL;
        else
                --*stream_counter(channel, stream->id);
        bufferevent_free(stream->inner);
        free(stream->header);
        free(stream);
}

/* Hands over all that has come, and then the event. */
static void stream_tell_owner(Stream *stream, short what) {
        struct bufferevent *outer = owner_end(stream);
        if (!outer)
                return;
        while (evbuffer_get_length(bufferevent_get_output(stream->inner)) > 0)
                bufferevent_flush(stream->inner, EV_WRITE, BEV_FLUSH);
        bufferevent_trigger_event(outer, (short)(what | BEV_EVENT_READING), 0);
}

struct bufferevent *streams_begin(Channel *channel) {
        channel->control = stream_new(channel, CONTROL_ID);
        return owner_end(channel->control);
}

void streams_drop_all(Channel *channel) {
        Stream *stream, *next;
        TAILQ_FOREACH_SAFE(stream, &channel->streams, link, next) {
                stream_tell_owner(stream, BEV_EVENT_ERROR);
                stream_free(stream);
        }
}

/* What owners do */

int channel_open(Channel *channel, const json_t *header, struct bufferevent **opened, Error *error) {
        if (channel->state != STATE_READY)
                return error_set(error, ENOTCONN, NULL, "the channel is down");
        if (channel->n_ours >= LIMIT_CHANNEL_STREAMS)
                return error_set(error, EDQUOT, "Try again when some have ended.", "the channel already has %d streams",
                                 LIMIT_CHANNEL_STREAMS);
        scoped_free char *text = json_is_object(header) ? json_dumps(header, JSON_COMPACT) : NULL;
        if (!text || strlen(text) > CHANNEL_HEADER_BYTES)
                return error_set(error, EINVAL, NULL, "a stream's header must be a small object");

        do
                channel->last_id += 2;
        while (channel->last_id == CONTROL_ID || stream_find(channel, channel->last_id));
        Stream *stream = stream_new(channel, channel->last_id);
        stream->header = ptr_move(&text);
        link_send_soon(channel);
        *opened = owner_end(stream);
        return 0;
}

void channel_stream_end(struct bufferevent *outer) {
        Stream *stream = stream_of(outer);
        if (stream)
                on_owner_finished(stream->inner, BEV_EVENT_EOF, stream);
}

static void buffer_clear(struct evbuffer *buffer) {
        evbuffer_drain(buffer, evbuffer_get_length(buffer));
}

static void release(struct bufferevent *outer, bool deliver) {
        if (!outer)
                return;
        Stream *stream = stream_of(outer);
        if (stream) {
                /* Unread bytes are credited, or two ends that both closed could wait for each other's window. */
                bufferevent_flush(stream->inner, EV_WRITE, BEV_FLUSH);
                buffer_clear(bufferevent_get_input(outer));
                if (deliver)
                        bufferevent_flush(outer, EV_WRITE, BEV_FLUSH);
                else
                        buffer_clear(bufferevent_get_input(stream->inner));
                stream->ending = deliver;
                stream_disown(stream);
                link_send_soon(stream->channel);
        }
        bufferevent_free(outer);
}

void channel_stream_close(struct bufferevent *outer) {
        release(outer, true);
}

void channel_stream_reset(struct bufferevent *outer) {
        release(outer, false);
}

/* Sending */

static struct evbuffer *stream_unsent(const Stream *stream) {
        struct evbuffer *last_words = bufferevent_get_input(stream->inner);
        struct bufferevent *outer = owner_end(stream);
        return outer && evbuffer_get_length(last_words) == 0 ? bufferevent_get_output(outer) : last_words;
}

/* Ends a packet where one of the buffer's blocks ends, if that is near, since only whole blocks move without a copy. */
static size_t whole_blocks(struct evbuffer *source, size_t size) {
        struct evbuffer_iovec blocks[BLOCKS_PER_PACKET];
        int count = evbuffer_peek(source, (ev_ssize_t)size, NULL, blocks, BLOCKS_PER_PACKET);
        size_t whole = 0;
        for (int i = 0; i < MIN(count, BLOCKS_PER_PACKET) && whole + blocks[i].iov_len <= size; i++)
                whole += blocks[i].iov_len;
        return whole >= size / 4 && whole > 0 ? whole : size;
}

static void send_data(Stream *stream) {
        struct evbuffer *source = stream_unsent(stream);
        size_t size = MIN(evbuffer_get_length(source), MIN(stream->may_send, PACKET_PAYLOAD_MAX));
        if (size == 0 || stream->sent_end)
                return;
        if (size < evbuffer_get_length(source))
                size = whole_blocks(source, size);
        stream->may_send -= size;

        /* A bufferevent lets only its transport take from its output. */
        bool from_owner = source != bufferevent_get_input(stream->inner);
        evbuffer_unfreeze(source, 1);
        link_move_data(stream->channel, stream->id, source, size);
        if (from_owner) {
                evbuffer_freeze(source, 1);
                bufferevent_trigger(owner_end(stream), EV_WRITE, 0);
        }
}

static void send_credit(Stream *stream) {
        if (stream->consumed < stream->window / 4 || stream->got_end)
                return;
        uint32_t credit = htonl((uint32_t)stream->consumed);
        link_add_packet(stream->channel, PACKET_CREDIT, stream->id, &credit, sizeof(credit));
        stream->may_receive += stream->consumed;
        stream->consumed = 0;
}

/* Returns whether it had anything to send. It may then be gone. */
static bool stream_send(Stream *stream) {
        Channel *channel = stream->channel;
        size_t before = evbuffer_get_length(channel->output);
        if (stream->sent_close)
                return false;

        if (stream->header) {
                scoped_free char *header = ptr_move(&stream->header);
                link_add_packet(channel, PACKET_OPEN, stream->id, header, strlen(header));
        }
        if (!stream->got_close) {
                send_credit(stream);
                send_data(stream);
        }

        bool done = stream->got_close || stream->sent_end || evbuffer_get_length(stream_unsent(stream)) == 0;
        if (done && stream->ending && !stream->sent_end) {
                link_add_packet(channel, PACKET_END, stream->id, NULL, 0);
                stream->sent_end = true;
        }
        if (done && stream->released) {
                link_add_packet(channel, PACKET_CLOSE, stream->id, NULL, 0);
                stream->sent_close = true;
        }

        if (evbuffer_get_length(channel->output) == before)
                return false;
        TAILQ_REMOVE(&channel->streams, stream, link);
        TAILQ_INSERT_TAIL(&channel->streams, stream, link);
        if (stream->sent_close && stream->got_close)
                stream_free(stream);
        return true;
}

bool streams_send_next(Channel *channel) {
        if (channel->control && stream_send(channel->control))
                return true;
        Stream *stream;
        TAILQ_FOREACH(stream, &channel->streams, link)
                if (stream_send(stream))
                        return true;
        return false;
}

/* Receiving */

static int refuse(const Packet *packet, const char *fault, Error *error) {
        return error_set(error, EPROTO, NULL, "the other end broke the channel's rules: %s, on stream %u", fault,
                         packet->stream);
}

static int receive_open(Channel *channel, const Packet *packet, Error *error) {
        if (packet->stream == CONTROL_ID || id_is_ours(channel, packet->stream) || stream_find(channel, packet->stream))
                return refuse(packet, "a number that is not free", error);
        if (channel->n_theirs >= LIMIT_CHANNEL_STREAMS)
                return refuse(packet, "a flood of streams", error);

        json_auto_t *header = NULL;
        if (packet->size > CHANNEL_HEADER_BYTES ||
            rpc_parse((const char *)packet->payload, packet->size, &header, NULL) < 0 || !json_is_object(header))
                return refuse(packet, "a malformed header", error);

        struct bufferevent *outer = owner_end(stream_new(channel, packet->stream));
        if (channel->spec->opened)
                channel->spec->opened(channel, outer, header, channel->userdata);
        else
                channel_stream_reset(outer);
        return 0;
}

static int receive_data(Stream *stream, const Packet *packet, Error *error) {
        if (packet->size == 0 || stream->got_end)
                return refuse(packet, "data that is empty or after the end", error);
        if (packet->size > stream->may_receive)
                return refuse(packet, "a flood beyond the window", error);
        stream->may_receive -= packet->size;

        struct bufferevent *outer = owner_end(stream);
        struct evbuffer *held = bufferevent_get_output(stream->inner);
        if (!outer) {
                stream_consume(stream, packet->size);
        } else if (!(bufferevent_get_enabled(outer) & EV_READ) || evbuffer_get_length(held) > 0) {
                evbuffer_add(held, packet->payload, packet->size);
        } else {
                struct evbuffer *input = bufferevent_get_input(outer);
                evbuffer_unfreeze(input, 0);
                evbuffer_add(input, packet->payload, packet->size);
                evbuffer_freeze(input, 0);
                bufferevent_trigger(outer, EV_READ, 0);
        }
        return 0;
}

static int receive_credit(Stream *stream, const Packet *packet, Error *error) {
        size_t credit = packet->size == sizeof(uint32_t) ? be32_read(packet->payload) : 0;
        if (credit == 0 || credit > stream->window - stream->may_send)
                return refuse(packet, "credit for bytes that were not sent", error);
        stream->may_send += credit;
        link_send_soon(stream->channel);
        return 0;
}

static void receive_close(Stream *stream) {
        stream->got_close = true;
        if (stream->sent_close) {
                stream_free(stream);
                return;
        }
        if (!stream->got_end || evbuffer_get_length(stream_unsent(stream)) > 0)
                stream_tell_owner(stream, BEV_EVENT_ERROR);
        link_send_soon(stream->channel);
}

int streams_receive(Channel *channel, const Packet *packet, Error *error) {
        if (packet->type == PACKET_OPEN)
                return receive_open(channel, packet, error);

        Stream *stream = stream_find(channel, packet->stream);
        if (!stream || stream->got_close || stream->header)
                return refuse(packet, "a stream that is not open", error);
        if (packet->type == PACKET_DATA)
                return receive_data(stream, packet, error);
        if (packet->type == PACKET_CREDIT)
                return receive_credit(stream, packet, error);

        if (packet->type == PACKET_END && packet->size == 0 && !stream->got_end) {
                stream->got_end = true;
                stream_tell_owner(stream, BEV_EVENT_EOF);
        } else if (packet->type == PACKET_CLOSE && packet->size == 0) {
                receive_close(stream);
        } else {
                return refuse(packet, "an unexpected packet", error);
        }
        return 0;
}
