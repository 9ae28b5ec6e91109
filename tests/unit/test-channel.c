/* Two ends of a channel, joined by a wire that the test can cut, reorder and write to. */
#include <arpa/inet.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "proto/channel/private.h"
#include "proto/limits.h"
#include "tests/unit/loop.h"

typedef struct End {
        Channel *channel;
        struct bufferevent *control;
        struct bufferevent *streams[LIMIT_CHANNEL_STREAMS + 1];
        short events[LIMIT_CHANNEL_STREAMS + 1];
        size_t n_streams, n_ready, n_closed;
        uint64_t last_number; /* from the header of the last stream that came */
        bool free_when_opened;
        Error why;
} End;

static struct event_base *base;
static End host, guest;
static int port = -1, wire = -1; /* the guest's descriptor and the host's, for a test's own use */

static void on_event(struct bufferevent *stream, short what, void *userdata) {
        *(short *)userdata |= what;
}

static struct bufferevent *adopt(End *end, struct bufferevent *stream) {
        end->events[end->n_streams] = 0;
        bufferevent_setcb(stream, NULL, NULL, on_event, &end->events[end->n_streams]);
        bufferevent_enable(stream, EV_READ);
        return end->streams[end->n_streams++] = stream;
}

static void on_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        End *end = userdata;
        channel_stream_reset(end->control);
        end->control = control;
        end->n_ready++;
        bufferevent_enable(control, EV_READ);
}

static void on_opened(Channel *channel, struct bufferevent *stream, json_t *header, void *userdata) {
        End *end = userdata;
        end->last_number = (uint64_t)json_integer_value(json_object_get(header, "number"));
        adopt(end, stream);
        if (end->free_when_opened)
                channel_free(ptr_move(&end->channel));
}

static void start_serial_guest(void);

static void on_closed(Channel *channel, const Error *why, void *userdata) {
        End *end = userdata;
        bool serial = channel->role == CHANNEL_GUEST_SERIAL;
        end->why = *why;
        end->n_closed++;
        channel_free(ptr_move(&end->channel));
        if (serial)
                start_serial_guest();
}

static const ChannelSpec spec = { on_ready, on_opened, on_closed };

static void start_serial_guest(void) {
        guest.channel = channel_new(base, dup(port), CHANNEL_GUEST_SERIAL, &spec, &guest);
}

static void start_host(void) {
        channel_free(host.channel);
        host.channel = channel_new(base, dup(wire), CHANNEL_HOST, &spec, &host);
}

static void connect_ends(void) {
        start_host();
        guest.channel = channel_new(base, dup(port), CHANNEL_GUEST, &spec, &guest);
        RUN_UNTIL(base, host.n_ready && guest.n_ready);
}

static int setup(void **state) {
        int fds[2];
        socket_pair(fds);
        port = fds[0];
        wire = fds[1];
        base = event_base_new();
        host = guest = (End){ 0 };
        return 0;
}

static int teardown(void **state) {
        End *ends[] = { &host, &guest };
        for (size_t i = 0; i < 2; i++) {
                channel_free(ends[i]->channel);
                channel_stream_reset(ends[i]->control);
                for (size_t j = 0; j < ends[i]->n_streams; j++)
                        channel_stream_close(ends[i]->streams[j]);
        }
        fd_close(&port);
        fd_close(&wire);
        event_base_loop(base, EVLOOP_NONBLOCK);
        event_base_free(base);
        return 0;
}

static struct bufferevent *open_stream(End *end) {
        json_auto_t *header = json_pack("{si}", "number", (int)end->n_streams + 1);
        struct bufferevent *stream = NULL;
        return channel_open(end->channel, header, &stream, NULL) < 0 ? NULL : adopt(end, stream);
}

static size_t unread(struct bufferevent *stream) {
        return stream ? evbuffer_get_length(bufferevent_get_input(stream)) : 0;
}

static size_t unsent(struct bufferevent *stream) {
        return evbuffer_get_length(bufferevent_get_output(stream));
}

static void write_pattern(struct bufferevent *stream, size_t size) {
        scoped_free uint8_t *bytes = xcalloc(size, 1);
        for (size_t i = 0; i < size; i++)
                bytes[i] = (uint8_t)(i % 251);
        bufferevent_write(stream, bytes, size);
}

/* Returns how much of the pattern has come so far. */
static size_t read_pattern(struct bufferevent *stream, size_t *done) {
        uint8_t bytes[10000];
        for (size_t n; stream && (n = bufferevent_read(stream, bytes, sizeof(bytes))) > 0;)
                for (size_t i = 0; i < n; i++)
                        if (bytes[i] != (*done)++ % 251)
                                fail_msg("wrong byte at %zu", *done - 1);
        return *done;
}

static void expect_pattern(struct bufferevent **stream, size_t size) {
        size_t done = 0;
        RUN_UNTIL(base, read_pattern(*stream, &done) >= size);
        assert_int_equal(done, size);
}

static void expect_control_works(void) {
        write_pattern(host.control, 1000);
        write_pattern(guest.control, 1000);
        expect_pattern(&guest.control, 1000);
        expect_pattern(&host.control, 1000);
}

/* As a guest that has done the handshake and then writes what it likes. */
static void forge(uint8_t type, uint32_t stream, const void *payload, size_t size) {
        uint32_t header[] = { 0, htonl((uint32_t)type << 24 | (uint32_t)size), htonl(stream) };
        memcpy(header, guest.channel->nonce, TAG_BYTES);
        loop_send(base, port, header, sizeof(header));
        loop_send(base, port, payload, size);
        loop_send(base, port, header, TAG_BYTES);
}

static void expect_host_closes(const char *reason) {
        RUN_UNTIL(base, host.n_closed == 1);
        if (!strstr(host.why.message, reason))
                fail_msg("closed with '%s', not '%s'", host.why.message, reason);
}

static void either_end_opens_streams_that_carry_data_both_ways(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), 3 * MIB);
        RUN_UNTIL(base, guest.n_streams == 1);
        write_pattern(guest.streams[0], 2 * MIB + 1);
        write_pattern(open_stream(&guest), 7);
        expect_pattern(&guest.streams[0], 3 * MIB);
        expect_pattern(&host.streams[0], 2 * MIB + 1);
        expect_pattern(&host.streams[1], 7);
        assert_int_equal(guest.last_number, 1);
        assert_int_equal(host.last_number, 2);
}

static void slow_reader_stalls_only_its_own_stream(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), 4 * MIB);
        write_pattern(open_stream(&host), 4 * MIB);
        expect_pattern(&guest.streams[1], 4 * MIB);
        expect_control_works();
        assert_int_equal(unread(guest.streams[0]), CHANNEL_WINDOW_BYTES);
        assert_int_equal(unsent(host.streams[0]), 4 * MIB - CHANNEL_WINDOW_BYTES);
        expect_pattern(&guest.streams[0], 4 * MIB);
}

static void disabled_stream_gets_its_data_when_it_is_enabled_again(void **state) {
        connect_ends();
        open_stream(&host);
        RUN_UNTIL(base, guest.n_streams == 1);
        bufferevent_disable(guest.streams[0], EV_READ);
        write_pattern(host.streams[0], MIB);
        loop_settle(base);
        assert_int_equal(unread(guest.streams[0]), 0);
        bufferevent_enable(guest.streams[0], EV_READ);
        expect_pattern(&guest.streams[0], MIB);
}

static void control_stream_overtakes_bulk_data(void **state) {
        connect_ends();
        for (int i = 0; i < 32; i++)
                write_pattern(open_stream(&host), CHANNEL_WINDOW_BYTES);
        RUN_UNTIL(base, unread(guest.streams[0]) > 0);
        write_pattern(host.control, 100);
        RUN_UNTIL(base, unread(guest.control) == 100);
        size_t bulk = 0;
        for (size_t i = 0; i < guest.n_streams; i++)
                bulk += unread(guest.streams[i]);
        assert_in_range(bulk, 1, 4 * MIB);
}

static void control_stream_holds_a_whole_message_at_any_point(void **state) {
        connect_ends();
        for (size_t size = LIMIT_MESSAGE_BYTES / 3; size <= LIMIT_MESSAGE_BYTES; size += LIMIT_MESSAGE_BYTES / 3) {
                write_pattern(host.control, size);
                RUN_UNTIL(base, unread(guest.control) == size);
                expect_pattern(&guest.control, size);
        }
}

static void half_close_leaves_the_other_direction_open(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), MIB);
        channel_stream_end(host.streams[0]);
        expect_pattern(&guest.streams[0], MIB);
        RUN_UNTIL(base, guest.events[0] & BEV_EVENT_EOF);
        write_pattern(guest.streams[0], MIB);
        expect_pattern(&host.streams[0], MIB);
        assert_int_equal(host.events[0], 0);
}

static void close_delivers_what_was_written_and_refuses_more(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), 2 * MIB);
        channel_stream_close(ptr_move(&host.streams[0]));
        expect_pattern(&guest.streams[0], 2 * MIB);
        loop_settle(base);
        assert_int_equal(guest.events[0], BEV_EVENT_EOF | BEV_EVENT_READING);
        write_pattern(guest.streams[0], 1);
        RUN_UNTIL(base, guest.events[0] & BEV_EVENT_ERROR);
}

static void reset_reaches_a_reader_that_is_stalled(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), 2 * MIB);
        RUN_UNTIL(base, unread(guest.streams[0]) == CHANNEL_WINDOW_BYTES);
        channel_stream_reset(ptr_move(&host.streams[0]));
        RUN_UNTIL(base, guest.events[0]);
        assert_int_equal(guest.events[0], BEV_EVENT_ERROR | BEV_EVENT_READING);
        expect_control_works();
}

static void two_ends_that_close_with_full_windows_both_finish(void **state) {
        connect_ends();
        write_pattern(open_stream(&host), 2 * MIB);
        RUN_UNTIL(base, guest.n_streams == 1);
        write_pattern(guest.streams[0], 2 * MIB);
        loop_settle(base);
        channel_stream_close(ptr_move(&host.streams[0]));
        channel_stream_close(ptr_move(&guest.streams[0]));
        RUN_UNTIL(base, host.channel->n_ours == 0 && guest.channel->n_theirs == 0);
}

static void streams_are_limited_and_a_closed_one_frees_its_place(void **state) {
        connect_ends();
        for (int i = 0; i < LIMIT_CHANNEL_STREAMS; i++)
                assert_non_null(open_stream(&host));
        assert_null(open_stream(&host));
        RUN_UNTIL(base, guest.n_streams == LIMIT_CHANNEL_STREAMS);
        channel_stream_close(ptr_move(&host.streams[0]));
        channel_stream_close(ptr_move(&guest.streams[0]));
        RUN_UNTIL(base, open_stream(&host));
        RUN_UNTIL(base, guest.n_streams == LIMIT_CHANNEL_STREAMS + 1);
}

static void end_that_takes_no_streams_resets_them(void **state) {
        static const ChannelSpec closed_door = { on_ready, NULL, on_closed };
        connect_ends();
        host.channel->spec = &closed_door;
        write_pattern(open_stream(&guest), MIB);
        RUN_UNTIL(base, guest.events[0] & BEV_EVENT_ERROR);
        expect_control_works();
}

static void hang_up_fails_streams_but_keeps_what_came(void **state) {
        connect_ends();
        write_pattern(open_stream(&guest), 100);
        RUN_UNTIL(base, unread(host.streams[0]) == 100);
        channel_free(ptr_move(&guest.channel));
        fd_close(&port);
        expect_host_closes("hung up");
        RUN_UNTIL(base, host.events[0] & guest.events[0] & BEV_EVENT_ERROR);
        expect_pattern(&host.streams[0], 100);
}

static void callback_may_free_the_channel(void **state) {
        connect_ends();
        guest.free_when_opened = true;
        write_pattern(open_stream(&host), 100);
        open_stream(&host);
        RUN_UNTIL(base, guest.events[0] & BEV_EVENT_ERROR);
        assert_int_equal(guest.n_streams, 1);
        assert_int_equal(guest.n_closed, 0);
}

static void host_waits_for_a_guest_that_boots_late_and_lost_the_first_greetings(void **state) {
        start_host();
        char lost[4096];
        size_t n_lost = 0;
        for (; n_lost < 2 * PACKET_MAX; loop_turn(base)) {
                ssize_t n = read(port, lost, sizeof(lost));
                n_lost += n > 0 ? (size_t)n : 0;
        }
        loop_send(base, port, "stale\377sbx-channel\376\002", 19);
        start_serial_guest();
        RUN_UNTIL(base, host.n_ready && guest.n_ready);
        expect_control_works();
}

static void serial_guest_waits_while_the_host_is_away(void **state) {
        fd_close(&wire);
        start_serial_guest();
        loop_settle(base);
        assert_int_equal(guest.n_closed, 0);
        assert_false(event_pending(guest.channel->writable, EV_WRITE, NULL));
}

static void new_host_resynchronises_a_guest_that_holds_half_a_packet(void **state) {
        start_host();
        start_serial_guest();
        RUN_UNTIL(base, host.n_ready && guest.n_ready);
        open_stream(&host);
        RUN_UNTIL(base, guest.n_streams == 1);

        uint32_t half[] = { 0, htonl(PACKET_DATA << 24 | PACKET_PAYLOAD_MAX), htonl(host.channel->last_id),
                            0x12345678 };
        memcpy(half, host.channel->nonce, TAG_BYTES);
        channel_free(ptr_move(&host.channel));
        loop_send(base, wire, half, sizeof(half));
        write_pattern(guest.streams[0], CHANNEL_WINDOW_BYTES); /* stale bytes for the next host */
        loop_settle(base);

        start_host();
        RUN_UNTIL(base, host.n_ready == 2 && guest.n_ready == 2);
        assert_int_equal(unread(guest.streams[0]), 0);
        assert_true(guest.events[0] & BEV_EVENT_ERROR);
        assert_int_equal(host.n_closed, 0);
        expect_control_works();
}

static void host_learns_that_a_serial_guest_started_again(void **state) {
        connect_ends();
        channel_free(guest.channel);
        start_serial_guest();
        expect_host_closes("started again");
}

static void endless_garbage_instead_of_a_handshake_closes_the_channel(void **state) {
        start_host();
        static char garbage[64 * KIB];
        memset(garbage, 'x', sizeof(garbage));
        fd_close(&wire);
        for (int i = 0; i < 1000 && loop_send(base, port, garbage, sizeof(garbage)); i++)
                continue;
        expect_host_closes("flooded");
}

static void guest_of_an_unknown_version_is_refused(void **state) {
        start_host();
        loop_send(base, port, "\377sbx-channel\376\002\177", 15);
        loop_send(base, port, host.channel->nonce, NONCE_BYTES);
        expect_host_closes("version 127");
}

static void garbage_closes_the_channel(void **state) {
        connect_ends();
        loop_send(base, port, "garbage", 7);
        expect_host_closes("garbled");
}

static void data_beyond_the_window_closes_the_channel(void **state) {
        static const char block[PACKET_PAYLOAD_MAX];
        connect_ends();
        open_stream(&guest);
        RUN_UNTIL(base, host.n_streams == 1);
        for (size_t i = 0; i < CHANNEL_WINDOW_BYTES / sizeof(block); i++)
                forge(PACKET_DATA, 2, block, sizeof(block));
        RUN_UNTIL(base, unread(host.streams[0]) == CHANNEL_WINDOW_BYTES);
        assert_int_equal(host.n_closed, 0);
        forge(PACKET_DATA, 2, block, 1);
        expect_host_closes("beyond the window");
}

static void flood_of_streams_closes_the_channel(void **state) {
        connect_ends();
        for (uint32_t i = 1; i <= LIMIT_CHANNEL_STREAMS + 1; i++)
                forge(PACKET_OPEN, 2 * i, "{}", 2);
        expect_host_closes("flood of streams");
        assert_int_equal(host.n_streams, LIMIT_CHANNEL_STREAMS);
}

static void packets_against_the_rules_close_the_channel(void **state) {
        static const struct {
                uint8_t type;
                uint32_t stream;
                const char *payload, *reason;
        } cases[] = {
                { PACKET_OPEN, 0, "{}", "not free" },         { PACKET_OPEN, 1, "{}", "not free" },
                { PACKET_OPEN, 2, "[]", "malformed header" }, { PACKET_OPEN, 2, "{", "malformed header" },
                { PACKET_DATA, 4, "x", "not open" },          { PACKET_DATA, 0, "", "empty" },
                { PACKET_CREDIT, 0, "\1\1\1\1", "credit" },   { PACKET_CREDIT, 0, "\1", "credit" },
                { PACKET_END, 0, "x", "unexpected" },         { 99, 0, "", "unexpected" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                connect_ends();
                forge(cases[i].type, cases[i].stream, cases[i].payload, strlen(cases[i].payload));
                expect_host_closes(cases[i].reason);
                teardown(state);
                setup(state);
        }
}

static void oversized_packet_is_refused_by_its_header(void **state) {
        connect_ends();
        uint32_t header[] = { 0, htonl(PACKET_DATA << 24 | (PACKET_PAYLOAD_MAX + 1)), 0 };
        memcpy(header, guest.channel->nonce, TAG_BYTES);
        loop_send(base, port, header, sizeof(header));
        expect_host_closes("a packet of");
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)
        const struct CMUnitTest tests[] = {
                TEST(either_end_opens_streams_that_carry_data_both_ways),
                TEST(slow_reader_stalls_only_its_own_stream),
                TEST(disabled_stream_gets_its_data_when_it_is_enabled_again),
                TEST(control_stream_overtakes_bulk_data),
                TEST(control_stream_holds_a_whole_message_at_any_point),
                TEST(half_close_leaves_the_other_direction_open),
                TEST(close_delivers_what_was_written_and_refuses_more),
                TEST(reset_reaches_a_reader_that_is_stalled),
                TEST(two_ends_that_close_with_full_windows_both_finish),
                TEST(streams_are_limited_and_a_closed_one_frees_its_place),
                TEST(end_that_takes_no_streams_resets_them),
                TEST(hang_up_fails_streams_but_keeps_what_came),
                TEST(callback_may_free_the_channel),
                TEST(host_waits_for_a_guest_that_boots_late_and_lost_the_first_greetings),
                TEST(serial_guest_waits_while_the_host_is_away),
                TEST(new_host_resynchronises_a_guest_that_holds_half_a_packet),
                TEST(host_learns_that_a_serial_guest_started_again),
                TEST(endless_garbage_instead_of_a_handshake_closes_the_channel),
                TEST(guest_of_an_unknown_version_is_refused),
                TEST(garbage_closes_the_channel),
                TEST(data_beyond_the_window_closes_the_channel),
                TEST(flood_of_streams_closes_the_channel),
                TEST(packets_against_the_rules_close_the_channel),
                TEST(oversized_packet_is_refused_by_its_header),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
