/* The gate's HTTP/2 proxy, frame by frame: what real clients and servers would not do on demand. */
#include <arpa/inet.h>
#include <nghttp2/nghttp2.h>
#include <signal.h>

#include "tests/unit/proxy-rig.h"

#define FRAME_BYTES 16384
#define END NGHTTP2_FLAG_END_STREAM
#define FIELDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define REQUEST(path) ":method", "POST", ":scheme", "http", ":authority", "origin.test", ":path", path

typedef struct Frame {
        uint8_t type, flags;
        uint32_t stream;
        size_t size;
        uint8_t payload[FRAME_BYTES];
} Frame;

static void send_frame(int fd, uint8_t type, uint8_t flags, uint32_t stream, const void *payload, size_t size) {
        uint8_t header[9] = { 0, size >> 8, size & 0xff, type, flags, 0, 0, stream >> 8, stream & 0xff };
        loop_send(rig.base, fd, header, sizeof(header));
        loop_send(rig.base, fd, payload, size);
        event_base_loop(rig.base, EVLOOP_NONBLOCK);
}

static void send_number(int fd, uint8_t type, uint32_t stream, uint32_t number) {
        send_frame(fd, type, 0, stream, &(uint32_t){ htonl(number) }, 4);
}

/* HPACK's plainest form, for texts below 127 bytes. */
static void send_headers(int fd, uint32_t stream, uint8_t flags, const char *const *texts) {
        uint8_t block[1024], *end = block;
        for (size_t i = 0; texts[i]; i++) {
                if (i % 2 == 0)
                        *end++ = 0;
                *end++ = (uint8_t)strlen(texts[i]);
                end = mempcpy(end, texts[i], strlen(texts[i]));
        }
        send_frame(fd, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, block, (size_t)(end - block));
}

/* The next frame of this type, or NULL once there are no more frames. */
static const Frame *next(int fd, uint8_t type) {
        static Frame frame;
        uint8_t header[9];
        do {
                rig_settle();
                if (recv(fd, header, sizeof(header), 0) != sizeof(header))
                        return NULL;
                frame.size = (size_t)header[1] << 8 | header[2];
                frame.type = header[3];
                frame.flags = header[4];
                frame.stream = (uint32_t)header[7] << 8 | header[8];
                if (frame.size > 0)
                        assert_int_equal(recv(fd, frame.payload, frame.size, 0), frame.size);
        } while (frame.type != type);
        return &frame;
}

static const Frame *expect(int fd, uint8_t type, uint32_t stream) {
        const Frame *frame = next(fd, type);
        if (!frame) {
                fail_msg("no frame of type %u came", type);
                abort();
        }
        assert_int_equal(frame->stream, stream);
        return frame;
}

static uint32_t number_in(const Frame *frame) {
        uint32_t number;
        memcpy(&number, frame->payload, sizeof(number));
        return ntohl(number);
}

static void start(void) {
        rig_start(NULL, "origin.test");
        say(rig.guest, NGHTTP2_CLIENT_MAGIC);
        char magic[NGHTTP2_CLIENT_MAGIC_LEN];
        assert_int_equal(recv(rig.origin, magic, sizeof(magic), 0), sizeof(magic));
        for (int i = 0; i < 2; i++) {
                send_frame(i ? rig.guest : rig.origin, NGHTTP2_SETTINGS, 0, 0, "", 0);
                send_frame(i ? rig.guest : rig.origin, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, "", 0);
        }
}

static void ask(uint32_t stream, uint8_t flags) {
        send_headers(rig.guest, stream, flags, FIELDS(REQUEST("/")));
        assert_int_equal(expect(rig.origin, NGHTTP2_HEADERS, stream)->flags & END, flags);
}

static void a_message_ends_where_its_sender_ended_it(void **state) {
        start();
        ask(1, END);
        send_headers(rig.origin, 1, END, FIELDS(":status", "200", "grpc-status", "5"));
        assert_true(expect(rig.guest, NGHTTP2_HEADERS, 1)->flags & END);

        ask(3, 0);
        send_headers(rig.origin, 3, 0, FIELDS(":status", "103"));
        send_headers(rig.origin, 3, 0, FIELDS(":status", "200"));
        expect(rig.guest, NGHTTP2_HEADERS, 3);
        expect(rig.guest, NGHTTP2_HEADERS, 3);
        for (int i = 0; i < 2; i++) {
                int from = i ? rig.guest : rig.origin, to = i ? rig.origin : rig.guest;
                send_frame(from, NGHTTP2_DATA, 0, 3, "abc", 3);
                assert_memory_equal(expect(to, NGHTTP2_DATA, 3)->payload, "abc", 3);
                send_headers(from, 3, END, FIELDS("sum", "1"));
                assert_true(expect(to, NGHTTP2_HEADERS, 3)->flags & END);
        }
        rig_settle();
        assert_int_equal(live_exchanges, 0);
}

static void resets_pass_both_ways_with_their_code(void **state) {
        start();
        ask(1, END);
        ask(3, END);
        send_number(rig.guest, NGHTTP2_RST_STREAM, 1, NGHTTP2_CANCEL);
        assert_int_equal(number_in(expect(rig.origin, NGHTTP2_RST_STREAM, 1)), NGHTTP2_CANCEL);
        send_number(rig.origin, NGHTTP2_RST_STREAM, 3, NGHTTP2_HTTP_1_1_REQUIRED);
        assert_int_equal(number_in(expect(rig.guest, NGHTTP2_RST_STREAM, 3)), NGHTTP2_HTTP_1_1_REQUIRED);
        ask(5, END);
        assert_int_equal(live_exchanges, 1);
}

static void after_goaway_accepted_streams_finish_and_others_may_be_retried(void **state) {
        start();
        ask(1, END);
        ask(3, END);
        send_frame(rig.origin, NGHTTP2_GOAWAY, 0, 0, "\0\0\0\1\0\0\0\0", 8);
        assert_int_equal(number_in(expect(rig.guest, NGHTTP2_RST_STREAM, 3)), NGHTTP2_REFUSED_STREAM);
        expect(rig.guest, NGHTTP2_GOAWAY, 0);
        send_headers(rig.origin, 1, 0, FIELDS(":status", "200"));
        send_frame(rig.origin, NGHTTP2_DATA, END, 1, "abc", 3);
        fd_close(&rig.origin);
        assert_true(expect(rig.guest, NGHTTP2_DATA, 1)->flags & END);
        assert_true(has_ended(rig.guest));
}

static void a_response_that_was_cut_short_is_reset(void **state) {
        start();
        ask(1, END);
        send_headers(rig.origin, 1, 0, FIELDS(":status", "200"));
        send_frame(rig.origin, NGHTTP2_DATA, 0, 1, "abc", 3);
        fd_close(&rig.origin);
        assert_false(expect(rig.guest, NGHTTP2_DATA, 1)->flags & END);
        assert_int_equal(number_in(expect(rig.guest, NGHTTP2_RST_STREAM, 1)), NGHTTP2_INTERNAL_ERROR);
}

static void a_refused_or_waiting_stream_holds_up_no_other(void **state) {
        start();
        send_headers(rig.guest, 1, 0, FIELDS(REQUEST("/refuse")));
        assert_memory_equal(expect(rig.guest, NGHTTP2_DATA, 1)->payload, "sbx: not this path\n", 19);
        assert_int_equal(number_in(expect(rig.guest, NGHTTP2_RST_STREAM, 1)), NGHTTP2_NO_ERROR);
        send_headers(rig.guest, 3, END, FIELDS(REQUEST("/wait")));
        assert_null(next(rig.origin, NGHTTP2_HEADERS));
        send_headers(rig.guest, 5, END, FIELDS(REQUEST("/")));
        expect(rig.origin, NGHTTP2_HEADERS, 1);
        release_waiting_exchange();
        expect(rig.origin, NGHTTP2_HEADERS, 3);
}

static size_t credit_for(int fd, uint32_t stream) {
        size_t credit = 0;
        for (const Frame *frame; (frame = next(fd, NGHTTP2_WINDOW_UPDATE));)
                credit += frame->stream == stream ? number_in(frame) : 0;
        return credit;
}

static void a_window_opens_only_as_the_other_side_reads(void **state) {
        static const char block[FRAME_BYTES];
        start();
        ask(1, END);
        ask(3, END);
        send_number(rig.guest, NGHTTP2_WINDOW_UPDATE, 0, 8 * MIB);
        send_headers(rig.origin, 1, 0, FIELDS(":status", "200"));
        for (size_t sent = 0; sent < MIB; sent += sizeof(block))
                send_frame(rig.origin, NGHTTP2_DATA, 0, 1, block, sizeof(block));
        assert_null(next(rig.guest, NGHTTP2_GOAWAY));
        assert_int_equal(credit_for(rig.origin, 1), 0);

        send_headers(rig.origin, 3, 0, FIELDS(":status", "200"));
        send_frame(rig.origin, NGHTTP2_DATA, END, 3, "abc", 3);
        expect(rig.guest, NGHTTP2_DATA, 3);

        send_number(rig.guest, NGHTTP2_WINDOW_UPDATE, 1, MIB);
        assert_null(next(rig.guest, NGHTTP2_GOAWAY));
        assert_in_range(credit_for(rig.origin, 1), MIB / 2, MIB);
}

static void a_collected_body_may_be_larger_than_the_window(void **state) {
        static const char block[FRAME_BYTES];
        start();
        send_headers(rig.guest, 1, 0, FIELDS(REQUEST("/collect")));
        for (size_t sent = 0; sent < MIB; sent += sizeof(block))
                send_frame(rig.guest, NGHTTP2_DATA, 0, 1, block, sizeof(block));
        assert_in_range(credit_for(rig.guest, 1), MIB / 2, MIB);
        assert_null(next(rig.origin, NGHTTP2_HEADERS));
        send_frame(rig.guest, NGHTTP2_DATA, END, 1, "", 0);
        expect(rig.origin, NGHTTP2_HEADERS, 1);
}

static void bad_requests_end_the_connection_unsent(void **state) {
        const struct {
                const char *const *fields;
                const char *fault;
        } cases[] = {
                { FIELDS(":method", "GET", ":scheme", "http", ":authority", "other.test", ":path", "/"), "other.test" },
                { FIELDS(REQUEST("/"), "host", "other.test"), "other.test" },
                { FIELDS(":method", "GET", ":scheme", "x", ":authority", "origin.test", ":path", "http://other.test/"),
                  "target" },
                { FIELDS(":method", "CONNECT", ":authority", "origin.test:80"), "CONNECT" },
                { FIELDS(REQUEST("/"), ":protocol", "websocket"), "bad HTTP/2" },
                { FIELDS(REQUEST("/"), "a", "b\r\nc: d"), "bad HTTP/2" },
                { FIELDS(REQUEST("/"), "transfer-encoding", "chunked"), "bad HTTP/2" },
                { FIELDS(REQUEST("/"), "content-length", "1"), "bad HTTP/2" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                start();
                ask(1, END);
                send_headers(rig.guest, 3, END, cases[i].fields);
                assert_null(next(rig.origin, NGHTTP2_HEADERS));
                expect(rig.guest, NGHTTP2_GOAWAY, 0);
                assert_fault(cases[i].fault);
        }
}

static void a_body_must_have_its_stated_length(void **state) {
        start();
        send_headers(rig.guest, 1, 0, FIELDS(REQUEST("/"), "content-length", "2"));
        send_frame(rig.guest, NGHTTP2_DATA, END, 1, "abc", 3);
        assert_null(next(rig.origin, NGHTTP2_DATA));
        assert_fault("bad HTTP/2");
}

static void headers_that_unpack_to_too_much_end_the_connection(void **state) {
        /* One field of 3,000 bytes enters the table, and each further byte repeats it. */
        uint8_t block[3100] = { 0x40, 1, 'a', 0x7f, 0xb9, 0x16 };
        memset(block + 6, 'b', 3000);
        memset(block + 3006, 0xbe, sizeof(block) - 3006);
        start();
        send_frame(rig.guest, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 1, block, sizeof(block));
        assert_fault("too long");
}

static void rapid_resets_end_the_connection(void **state) {
        start();
        for (uint32_t stream = 1; !next(rig.guest, NGHTTP2_GOAWAY); stream += 2) {
                assert_in_range(stream, 0, 8 * LIMIT_HTTP2_RESETS);
                send_headers(rig.guest, stream, END, FIELDS(REQUEST("/")));
                send_number(rig.guest, NGHTTP2_RST_STREAM, stream, NGHTTP2_CANCEL);
                next(rig.origin, NGHTTP2_GOAWAY);
        }
        assert_fault("too many streams were reset");
}

static void resets_after_the_response_are_not_rapid(void **state) {
        start();
        for (uint32_t stream = 1; stream < 8 * LIMIT_HTTP2_RESETS; stream += 2) {
                ask(stream, END);
                send_headers(rig.origin, stream, stream & 2 ? END : 0, FIELDS(":status", "200"));
                expect(rig.guest, NGHTTP2_HEADERS, stream);
                send_number(rig.guest, NGHTTP2_RST_STREAM, stream, NGHTTP2_CANCEL);
        }
}

static void a_flood_of_empty_frames_ends_the_connection(void **state) {
        static uint8_t frames[LIMIT_HTTP2_IDLE_FRAMES][9];
        for (size_t i = 0; i < N_ELEMENTS(frames); i++)
                frames[i][8] = 1;
        start();
        ask(1, 0);
        loop_send(rig.base, rig.guest, frames, sizeof(frames));
        assert_null(next(rig.guest, NGHTTP2_GOAWAY));
        loop_send(rig.base, rig.guest, frames, sizeof(frames));
        loop_send(rig.base, rig.guest, frames, sizeof(frames));
        assert_fault("flood");
}

int main(void) {
        signal(SIGPIPE, SIG_IGN);
        const struct CMUnitTest tests[] = {
                RIG_TEST(a_message_ends_where_its_sender_ended_it),
                RIG_TEST(resets_pass_both_ways_with_their_code),
                RIG_TEST(after_goaway_accepted_streams_finish_and_others_may_be_retried),
                RIG_TEST(a_response_that_was_cut_short_is_reset),
                RIG_TEST(a_refused_or_waiting_stream_holds_up_no_other),
                RIG_TEST(a_window_opens_only_as_the_other_side_reads),
                RIG_TEST(a_collected_body_may_be_larger_than_the_window),
                RIG_TEST(bad_requests_end_the_connection_unsent),
                RIG_TEST(a_body_must_have_its_stated_length),
                RIG_TEST(headers_that_unpack_to_too_much_end_the_connection),
                RIG_TEST(rapid_resets_end_the_connection),
                RIG_TEST(resets_after_the_response_are_not_rapid),
                RIG_TEST(a_flood_of_empty_frames_ends_the_connection),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
