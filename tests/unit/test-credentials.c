/* The pure parts of daemon/gate/credentials: rules, swapping, signing and masking. */
#include <setjmp.h>

#include "daemon/gate/credentials/mask.h"
#include "daemon/gate/credentials/narrow.h"
#include "daemon/gate/credentials/sigv4.h"
#include "daemon/gate/credentials/swap.h"
#include "daemon/gate/credentials/uri.h"
#include "tests/unit/heads.h"

#include <cmocka.h>

static Head head;
static Error error;
static struct evbuffer *in, *out;
static Mask *mask;
static Echoes echoes;

static int setup(void **state) {
        in = evbuffer_new();
        out = evbuffer_new();
        return 0;
}

static int teardown(void **state) {
        head_clear(&head);
        evbuffer_free(in);
        evbuffer_free(out);
        mask_free(ptr_move(&mask));
        echoes_clear(&echoes);
        return 0;
}

/* Takes JSON with single quotes. */
static json_t *parse(const char *text) {
        scoped_free char *copy = xstrdup(text);
        for (char *quote = copy; (quote = strchr(quote, '\''));)
                *quote = '"';
        return must(json_loads(copy, 0, NULL));
}

static void assert_narrowed(const char *rules_text, int expected, const char *const *requests) {
        json_auto_t *rules = parse(rules_text);
        for (; *requests; requests++)
                if (narrow_check(rules, "a.test", 443, head_from_text(&head, *requests), &error) != expected)
                        fail_msg("'%s' did not give %d", *requests, expected);
}

#define NARROWED(rules, expected, ...) assert_narrowed(rules, expected, (const char *const[]){ __VA_ARGS__, NULL })
#define MINE "[{'host':'a.test','paths':['/mine/*']}]"

static void a_star_is_any_text(void **state) {
        NARROWED(MINE, 0, "GET /mine/", "PUT /mine/a/b.c?x=/../", "GET /m%69ne/a...b/.git",
                 "GET /mine/%C3%A9%20100%25");
        NARROWED(MINE, -EACCES, "GET /mine", "GET /mine2/", "GET /Mine/a", "GET /x/mine/a", "GET /?/mine/a",
                 "OPTIONS *");

        const char *rules = "[{'host':'a.test','paths':['/exact','/a*b*b','/%2A']}]";
        NARROWED(rules, 0, "GET /exact", "GET /exact?q", "GET /abb", "GET /a/b/x/b", "GET /*");
        NARROWED(rules, -EACCES, "GET /exact/", "GET /ab", "GET /abbc", "GET /x");
}

static void a_path_with_two_readings_is_refused(void **state) {
        NARROWED(MINE, -EINVAL, "GET /mine/../theirs/", "GET /mine/..", "GET /mine/./a", "GET /mine/%2e%2E/x",
                 "GET /mine/.%2e/x", "GET /mine/..%2fx", "GET /mine/a%2F..%2F..%2Fx", "GET /mine/..\\x",
                 "GET /mine/..%5cx", "GET /mine//x", "GET //mine/x", "GET /mine/..;/x", "GET /mine/a%3bb",
                 "GET /mine/%252e%252e/x", "GET /mine/%25%32%65/x", "GET /mine/..%20/x", "GET /mine/%00",
                 "GET /mine/.%09./x", "GET /mine/%c0%ae%c0%ae/", "GET /mine/%u002e", "GET /mine/%2",
                 "GET /mine/%EF%BC%8E%EF%BC%8E/x", "GET /mine/a#b", "GET /mine/a%3Fb",
                 "GET /mine/a\nX-Original-URL: /theirs", "GET /mine/a\nx_rewrite_url: /theirs");
}

static void an_escaped_slash_matches_only_itself_or_a_star(void **state) {
        NARROWED(MINE, 0, "GET /mine/@scope%2fname");
        NARROWED(MINE, -EACCES, "GET /mine%2Fa");
        NARROWED("[{'host':'a.test','paths':['/p/g%2Fr/*']}]", 0, "GET /p/g%2fr/a");
        NARROWED("[{'host':'a.test','paths':['/p/g%2Fr/*']}]", -EACCES, "GET /p/g/r/a");
}

static void a_method_cannot_be_overridden(void **state) {
        const char *rules = "[{'host':'a.test','methods':['GET']}]";
        NARROWED(rules, 0, "GET /a/../b", "GET /?method=list");
        NARROWED(rules, -EACCES, "POST /", "get /", "HEAD /");
        NARROWED(rules, -EINVAL, "GET /\nX-HTTP-Method-Override: PUT", "GET /\nx_http_method: PUT",
                 "GET /?a&_method=PUT", "GET /?a;%5Fmethod=PUT", "GET /?$httpMethod=PUT");
        NARROWED(MINE, 0, "GET /mine/a\nX-HTTP-Method-Override: PUT");
}

static void one_narrowed_rule_of_the_host_must_cover_the_whole_request(void **state) {
        const char *rules = "[{'host':'a.test'},{'host':'*.test','methods':['GET'],'paths':['/r']},"
                            "{'host':'a.test','methods':['PUT'],'paths':['/w']},{'host':'b.test','paths':['/*']}]";
        NARROWED(rules, 0, "GET /r", "PUT /w");
        NARROWED(rules, -EACCES, "PUT /r", "GET /w");
        NARROWED("[{'host':'a.test'},{'host':'a.test','port':8,'paths':['/a']}]", 0, "PUT /../x");
}

#define SECRETS(issued)                                                                                 \
        "[{'name':'ONE','placeholder':'fake1','hosts':[{'host':'a.test'}],'issued_tokens':" issued "}," \
        "{'name':'TWO','placeholder':'fake2','hosts':[{'host':'*.test'}]},"                             \
        "{'name':'FAR','placeholder':'fake3','hosts':[{'host':'a.test','port':8}]},"                    \
        "{'name':'AWS','kind':'aws','placeholder':'AKIAFAKE','hosts':[{'host':'a.test'}]}]"

static int swap(const char *secrets_text, const char *request) {
        json_auto_t *secrets = parse(secrets_text);
        Binding binding;
        binding_init(&binding, secrets, "a.test", 443);
        int r = swap_find(&binding, head_from_text(&head, request), &error);
        for (size_t i = 0; i < binding.count; i++)
                if (binding.secrets[i].used)
                        binding.secrets[i].value = binding.secrets[i].name;
        if (r == 0)
                free(swap_apply(&binding, &head));
        return r;
}

static void a_placeholder_is_swapped_in_each_form_of_header(void **state) {
        static const char *const cases[][3] = {
                { "Authorization", "Bearer fake1", "Bearer ONE" },
                { "authorization", "token  fake2", "token  TWO" },
                { "Authorization", "fake1", "ONE" },
                { "Authorization", "Basic fake1", "Basic ONE" },
                { "X-Api-Key", "fake1", "ONE" },
                { "x-goog-api-key", "fake2", "TWO" },
                { "PRIVATE-TOKEN", "fake1", "ONE" },
                { "User-Agent", "fake1", "fake1" },
                { "x-amz-meta-api-key", "fake1", "fake1" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *request = xasprintf("GET /fake1?q=fake1\n%s: %s", cases[i][0], cases[i][1]);
                assert_int_equal(swap(SECRETS("false"), request), 0);
                assert_string_equal(head_get(&head, cases[i][0]), cases[i][2]);
                assert_string_equal(head.path, "/fake1?q=fake1");
        }
}

static void either_half_of_basic_is_swapped_unless_the_other_is_a_key(void **state) {
        static const char *const cases[][2] = {
                { "x-access-token:fake1", "x-access-token:ONE" },
                { ":fake1", ":ONE" },
                { "A1-very-long-mailbox-name-indeed@a.test:fake1", "A1-very-long-mailbox-name-indeed@a.test:ONE" },
                { "fake1:", "ONE:" },
                { "fake1:x-oauth-basic", "ONE:x-oauth-basic" },
                { "fake1:fake2", "ONE:TWO" },
                { "fake1:their-key", NULL },
                { "sk_live_0123456789abcdefghij:fake1", NULL },
                { "user:password", NULL },
                { "fake1", NULL },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *encoded = base64_encode(cases[i][0], strlen(cases[i][0]));
                scoped_free char *request = xasprintf("GET /\nAuthorization: Basic %s", encoded);
                assert_int_equal(swap(SECRETS("false"), request), cases[i][1] ? 0 : -EPERM);
                scoped_free char *sent = base64_decode_text(head_get(&head, "authorization") + strlen("Basic "));
                assert_string_equal(sent, cases[i][1] ? cases[i][1] : cases[i][0]);
        }
}

static void other_credentials_are_refused(void **state) {
        static const char *const requests[] = {
                "GET /\nAuthorization: Bearer theirs",
                "GET /\nAuthorization: Bearer fake3",
                "GET /\nAuthorization: Bearer fake1,theirs",
                "GET /\nAuthorization: theirs fake1",
                "GET /\nAuthorization: Bearer AKIAFAKE",
                "GET /\nAuthorization: AWS4-HMAC-SHA256 Credential=AKIATHEIRS/",
                "GET /\nAuthorization: Bearer fake1\nAuthorization: Bearer fake1",
                "GET /\nAuthorization: Bearer fake1\nX_API_KEY: theirs",
                "GET /\nProxy-Authorization: Bearer fake1",
                "GET /\nX-Amz-Security-Token: theirs",
                "GET /\nSec-WebSocket-Protocol: realtime, openai-insecure-api-key.theirs",
                "GET /\napi-key: fake1\napi-key: fake1\napi-key: fake1\napi-key: fake1\napi-key: fake1",
                "GET /?key=theirs",
                "GET /?a=b;Access%5Ftoken=theirs",
                "GET /?key=fake1",
                "GET /?X-Amz-Signature=0",
        };
        for (size_t i = 0; i < N_ELEMENTS(requests); i++) {
                if (swap(SECRETS("false"), requests[i]) != -EPERM)
                        fail_msg("'%s' passed", requests[i]);
                assert_null(strstr(error.message, "theirs"));
                assert_int_equal(swap("[]", requests[i]), 0);
        }
        assert_int_equal(swap(SECRETS("false"), "GET /?page_token=1&key=\nX-Api-Key:\nCookie: a=b\ncookie: c=d"), 0);
        assert_null(head_get(&head, "cookie"));
}

static void issued_tokens_pass_but_another_login_does_not(void **state) {
        assert_int_equal(swap(SECRETS("true"), "GET /?token=issued\nAuthorization: Bearer issued\nCookie: a=b"), 0);
        assert_string_equal(head_get(&head, "authorization"), "Bearer issued");
        assert_string_equal(head_get(&head, "cookie"), "a=b");
        assert_int_equal(swap(SECRETS("true"), "GET /\nAuthorization: basic dTpw"), -EPERM);
        assert_int_equal(swap(SECRETS("true"), "GET /?X-Amz-Credential=AKIAFAKE%2F"), -EPERM);
        assert_non_null(strstr(error.message, "presigned"));
}

#define SIGNED(service, fields)                                                                              \
        "\nAuthorization: AWS4-HMAC-SHA256 Credential=AKIAFAKE/20300101/us-east-1/" service "/aws4_request," \
        "SignedHeaders=" fields ",Signature=0"
#define S3_SIGNED(more)                                           \
        SIGNED("s3", "host;x-amz-content-sha256;x-amz-date" more) \
        "\nX-Amz-Date: 20300101T000000Z\nx-amz-content-sha256: "  \
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static void assert_signature(const char *request, const char *session_token, const char *signature) {
        const AwsKey key = { "AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", session_token };
        Sigv4 sigv4;
        assert_int_equal(sigv4_parse(head_from_text(&head, request), &sigv4, &error), 0);
        sigv4_sign(&sigv4, &key, 1369353600, &head, in);
        const char *authorization = head_get(&head, "authorization");
        assert_true(starts_with(authorization, "AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/"));
        assert_string_equal(strrchr(authorization, '=') + 1, signature);
        assert_string_equal(head_get(&head, "x-amz-date"), "20130524T000000Z");
        assert_true(streq(head_get(&head, "x-amz-security-token"), session_token));
}

/* The key and the first three requests are examples of S3's manual. botocore 1.43 gives every signature below. */
static void s3_requests_are_signed_with_their_path_as_it_is(void **state) {
        assert_signature("GET /test.txt\nRange: bytes=0-9\nUser-Agent: a" S3_SIGNED(";range"), NULL,
                         "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
        assert_signature("GET /?prefix=J&max-keys=2" S3_SIGNED(""), NULL,
                         "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
        assert_signature("GET /?lifecycle\nX-Amz-Security-Token: fake" S3_SIGNED(";x-amz-security-token"), NULL,
                         "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
        assert_signature("GET /a//b/../c%20d%2b%C3%A9/" S3_SIGNED(""), "session-token",
                         "dd16e24548c931bcdfc26f7db211ce90d6c705acfbd3043c192ae524b1cc4034");
}

static void other_services_get_a_normal_path_and_a_hashed_body(void **state) {
        assert_signature("GET /a//b/../c%20d%3Ae/./" SIGNED("lambda", "host"), NULL,
                         "87ed71f3a3224074e511a413a5edfb648b4d3a12273980e7595bea06e613ca69");
        assert_signature("GET /.." SIGNED("lambda", "host"), NULL,
                         "2881c3ee70a9ff9f4010624b3974e6a92dbdd916b545ae513b061361554b8c1c");
        assert_signature("GET /?b=2&a-b=1&a=2&a=1&c=x+y" SIGNED("iam", "host"), NULL,
                         "6831c5edbdd19d42d750f44b98c2ca62d3ede5c7e823a71f53e284098941ddcf");
        evbuffer_add_reference(in, "Action=", 7, NULL, NULL);
        evbuffer_add_reference(in, "GetCallerIdentity", 17, NULL, NULL);
        assert_signature("POST /\nContent-Type: text/plain" SIGNED("sts", "content-type;host"), "session-token",
                         "f91b6a4856b31f1c48901f3bc2d480886be8750f0b5a4cab0124fe95fb922034");
}

static void what_cannot_be_signed_again_is_refused(void **state) {
        static const struct {
                const char *request;
                int result;
        } cases[] = {
                { "PUT /\nx-amz-content-sha256: UNSIGNED-PAYLOAD" SIGNED("s3", "host"), 0 },
                { "PUT /\nx-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER" SIGNED("s3", "host"), 0 },
                { "PUT /\nx-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD" SIGNED("s3", "host"), -ENOTSUP },
                { "PUT /\nx-amz-content-sha256: 00" SIGNED("s3", "host"), -EINVAL },
                { "GET /\nAuthorization: AWS4-ECDSA-P256-SHA256 Credential=AKIAFAKE/", -ENOTSUP },
                { "GET /\nAuthorization: AWS AKIAFAKE:0", -ENOTSUP },
                { "GET /" SIGNED("s3/x", "host"), -EINVAL },
                { "GET /" SIGNED("s3", ""), -EINVAL },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                Sigv4 sigv4 = { 0 };
                assert_int_equal(sigv4_parse(head_from_text(&head, cases[i].request), &sigv4, &error), cases[i].result);
                assert_false(sigv4.needs_body);
        }
}

#define VALUE "real/va+lue-0123456789"
#define STARS "**********************"

static void mask_start(const char *value, const char *response) {
        mask_free(mask);
        echoes_clear(&echoes);
        echoes_init(&echoes, value);
        mask = mask_new();
        mask_add_echoes(mask, &echoes);
        mask_head(mask, head_from_text(&head, response));
        evbuffer_drain(out, evbuffer_get_length(out));
}

/* Returns how much has been let through so far. */
static size_t feed(const char *bytes, size_t size, bool end) {
        evbuffer_add(in, bytes, size);
        mask_body(mask, in, out, end);
        assert_int_equal(evbuffer_get_length(in), 0);
        return evbuffer_get_length(out);
}

static const char *shown(void) {
        evbuffer_add(out, "", 1);
        return (const char *)evbuffer_pullup(out, -1);
}

static void an_echo_is_masked_wherever_the_body_is_split(void **state) {
        static const char *const cases[][3] = {
                { VALUE, "real " VALUE VALUE "\"x real/va", "real " STARS STARS "\"x real/va" },
                { VALUE, "real%2Fva%2Blue-0123456789 real\\/va+lue-0123456789", STARS "**** *" STARS },
                { "pass word!", "a pass word! b", "a ********** b" },
                { "short", "a short one", "a short one" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++)
                for (size_t step = 1, size = strlen(cases[i][1]); step <= size; step++) {
                        mask_start(cases[i][0], "200");
                        for (size_t at = 0; at < size; at += step)
                                feed(cases[i][1] + at, MIN(step, size - at), at + step >= size);
                        assert_string_equal(shown(), cases[i][2]);
                }
}

static void an_echo_is_masked_in_fields_and_inside_any_base64(void **state) {
        mask_start(VALUE, "302\nLocation: /?t=" VALUE);
        assert_string_equal(head_get(&head, "location"), "/?t=" STARS);

        for (size_t offset = 0; offset < 3; offset++) {
                scoped_free char *text = xasprintf("%*s:" VALUE "!", (int)offset, "");
                scoped_free char *encoded = base64_encode(text, strlen(text));
                mask_start(VALUE, "200");
                feed(encoded, strlen(encoded), true);
                assert_non_null(strstr(shown(), STARS "******"));
        }
}

static void what_waits_says_nothing_about_the_secret(void **state) {
        mask_start(VALUE, "200");
        assert_int_equal(feed("is real/v", 9, false), 3);
        mask_start(VALUE, "200");
        assert_int_equal(feed("is real/w", 9, false), 3);
}

static void a_whole_message_never_waits(void **state) {
        mask_start(VALUE, "200\nContent-Type: text/event-stream");
        assert_int_equal(feed("data: real\n\n", 12, false), 12);
        mask_start(VALUE, "200\nContent-Type: application/grpc");
        assert_int_equal(feed("\0\0\0\0\4re", 7, false), 5);
        assert_int_equal(feed("al", 2, false), 9);
        mask_start(VALUE, "200\nContent-Type: application/vnd.amazon.eventstream");
        assert_int_equal(feed("\0\0\0\10real", 8, false), 8);
        mask_start(VALUE, "101");
        assert_int_equal(feed("\x81\4real\x81\x7e\0\4re", 12, false), 10);
        assert_int_equal(feed("al\x81\x7f\0\0\0\0\0\0\0\1r", 13, false), 25);
}

static void compression_is_neither_asked_for_nor_accepted(void **state) {
        mask_prepare_request(
                head_from_text(&head, "GET /\nAccept-Encoding: gzip\naccept-encoding: br\nTE: gzip, trailers\n"
                                      "Sec-WebSocket-Extensions: permessage-deflate\ngrpc-accept-encoding: gzip"));
        assert_int_equal(head.n_fields, 2);
        assert_string_equal(head_get(&head, "accept-encoding"), "identity");
        assert_string_equal(head_get(&head, "te"), "trailers");
        assert_int_equal(mask_check_response(head_from_text(&head, "200\nTransfer-Encoding: chunked"), &error), 0);
        assert_int_equal(mask_check_response(head_from_text(&head, "200\nContent-Encoding: identity, br"), &error),
                         -EPROTO);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(a_star_is_any_text),
                TEST(a_path_with_two_readings_is_refused),
                TEST(an_escaped_slash_matches_only_itself_or_a_star),
                TEST(a_method_cannot_be_overridden),
                TEST(one_narrowed_rule_of_the_host_must_cover_the_whole_request),
                TEST(a_placeholder_is_swapped_in_each_form_of_header),
                TEST(either_half_of_basic_is_swapped_unless_the_other_is_a_key),
                TEST(other_credentials_are_refused),
                TEST(issued_tokens_pass_but_another_login_does_not),
                TEST(s3_requests_are_signed_with_their_path_as_it_is),
                TEST(other_services_get_a_normal_path_and_a_hashed_body),
                TEST(what_cannot_be_signed_again_is_refused),
                TEST(an_echo_is_masked_wherever_the_body_is_split),
                TEST(an_echo_is_masked_in_fields_and_inside_any_base64),
                TEST(what_waits_says_nothing_about_the_secret),
                TEST(a_whole_message_never_waits),
                TEST(compression_is_neither_asked_for_nor_accepted),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
