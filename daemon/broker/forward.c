/* A request is written anew from what llhttp has parsed, so the proxy cannot find another one in it. A response keeps
 * its framing, unless it is an error page that may be the proxy's own: those can quote the login. */
#include "daemon/broker/forward.h"

#include <llhttp.h>
#include <openssl/evp.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/rule.h"

#define HEAD_BYTES (128 * KIB) /* more than the gate passes */
#define UNANSWERED_MAX LIMIT_PROXY_PIPELINE

typedef struct Side {
        llhttp_t parser;
        struct Forward *forward;
        struct evbuffer *target, *name, *value, *headers, *output;
        size_t head_bytes;
        bool chunked, from_proxy, html;
} Side;

struct Forward {
        char *host;
        char *login; /* a whole header line, or empty */
        Side request, response;
        uint64_t heads; /* a bit for each unanswered request, the oldest lowest: whether it was HEAD */
        unsigned unanswered;
};

static int collect(Side *side, struct evbuffer *buffer, const char *data, size_t size) {
        side->head_bytes += size + 1;
        return side->head_bytes > HEAD_BYTES ? -1 : evbuffer_add(buffer, data, size);
}

static int on_target(llhttp_t *parser, const char *data, size_t size) {
        return collect(parser->data, ((Side *)parser->data)->target, data, size);
}

static int on_name(llhttp_t *parser, const char *data, size_t size) {
        return collect(parser->data, ((Side *)parser->data)->name, data, size);
}

static int on_value(llhttp_t *parser, const char *data, size_t size) {
        return collect(parser->data, ((Side *)parser->data)->value, data, size);
}

/* Empties the buffer. NULL if it holds a control character other than a tab. */
static char *take_text(struct evbuffer *buffer) {
        size_t size = evbuffer_get_length(buffer);
        scoped_free char *text = xcalloc(size + 1, 1);
        evbuffer_remove(buffer, text, size);
        for (size_t i = 0; i < size; i++)
                if ((uint8_t)text[i] < ' ' && text[i] != '\t')
                        return NULL;
        return ptr_move(&text);
}

static bool is(const char *text, const char *word) {
        return strcasecmp(text, word) == 0;
}

static int on_header(llhttp_t *parser) {
        Side *side = parser->data;
        scoped_free char *name = take_text(side->name), *value = take_text(side->value);
        if (!name || !value || !name[0] || strpbrk(name, " \t:"))
                return -1;
        if (is(name, "transfer-encoding"))
                return is(value, "chunked") ? 0 : -1;

        side->from_proxy |= is(name, "x-squid-error") || is(name, "proxy-status");
        side->html |= is(name, "content-type") && strcasestr(value, "html");
        /* Max-Forwards would have the proxy answer in the origin's place. */
        bool ours = is(name, "host") || is(name, "max-forwards") || is(name, "upgrade");
        if (!is(name, "content-length") && strncasecmp(name, "proxy-", strlen("proxy-")) != 0 &&
            !(ours && parser->type == HTTP_REQUEST))
                evbuffer_add_printf(side->headers, "%s: %s\r\n", name, value);
        return 0;
}

static void finish_head(Side *side) {
        const llhttp_t *parser = &side->parser;
        evbuffer_add_buffer(side->output, side->headers);
        side->chunked = parser->flags & F_CHUNKED;
        if (side->chunked)
                evbuffer_add_printf(side->output, "Transfer-Encoding: chunked\r\n");
        else if (parser->flags & F_CONTENT_LENGTH)
                evbuffer_add_printf(side->output, "Content-Length: %llu\r\n",
                                    (unsigned long long)parser->content_length);
        evbuffer_add_printf(side->output, "\r\n");
}

static int on_request_head(llhttp_t *parser) {
        Side *side = parser->data;
        Forward *forward = side->forward;
        scoped_free char *target = take_text(side->target);
        bool old = parser->http_minor == 0;
        if (!target || target[0] != '/' || strpbrk(target, " \t") || parser->http_major != 1 ||
            (old && parser->flags & F_CHUNKED) || parser->method == HTTP_CONNECT || parser->method == HTTP_TRACE ||
            forward->unanswered == UNANSWERED_MAX)
                return -1;

        parser->upgrade = false; /* its header is dropped, so HTTP goes on */
        forward->heads |= (uint64_t)(parser->method == HTTP_HEAD) << forward->unanswered++;
        evbuffer_add_printf(side->output, "%s http://%s%s HTTP/1.%d\r\nHost: %s\r\n%s",
                            llhttp_method_name(parser->method), forward->host, target, !old, forward->host,
                            forward->login);
        finish_head(side);
        return 0;
}

static int on_response_head(llhttp_t *parser) {
        Side *side = parser->data;
        Forward *forward = side->forward;
        scoped_free char *reason = take_text(side->target);
        int status = parser->status_code;
        if (!reason || status == 101 || forward->unanswered == 0)
                return -1;

        bool head = forward->heads & 1;
        if (status >= 400 && forward->login[0] && (status == 407 || side->from_proxy || side->html)) {
                static const char words[] = "sbxd: this error page may be the upstream proxy's, and is withheld.\n";
                evbuffer_add_printf(side->output,
                                    "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Type: text/plain\r\n"
                                    "Content-Length: %zu\r\n\r\n%s",
                                    status, reason, strlen(words), head ? "" : words);
                return -1;
        }

        if (status >= 200) {
                forward->heads >>= 1;
                forward->unanswered--;
        }
        evbuffer_add_printf(side->output, "HTTP/1.%d %03d %s\r\n", parser->http_minor != 0, status, reason);
        finish_head(side);
        bool bodiless = head || status < 200 || status == 204 || status == 304;
        side->chunked &= !bodiless;
        return bodiless; /* to llhttp, 1 means that no body follows */
}

static int on_body(llhttp_t *parser, const char *data, size_t size) {
        Side *side = parser->data;
        if (side->chunked && size > 0)
                evbuffer_add_printf(side->output, "%zx\r\n", size);
        evbuffer_add(side->output, data, size);
        if (side->chunked && size > 0)
                evbuffer_add(side->output, "\r\n", 2);
        return 0;
}

static int on_end(llhttp_t *parser) {
        Side *side = parser->data;
        if (side->chunked)
                evbuffer_add_printf(side->output, "0\r\n\r\n");
        evbuffer_drain(side->headers, evbuffer_get_length(side->headers)); /* trailers */
        side->head_bytes = 0;
        side->chunked = side->from_proxy = side->html = false;
        return 0;
}

#define COMMON_CALLBACKS                                                                                \
        .on_header_field = on_name, .on_header_value = on_value, .on_header_value_complete = on_header, \
        .on_body = on_body, .on_message_complete = on_end

static const llhttp_settings_t request_callbacks = { COMMON_CALLBACKS, .on_url = on_target,
                                                     .on_headers_complete = on_request_head };
static const llhttp_settings_t response_callbacks = { COMMON_CALLBACKS, .on_status = on_target,
                                                      .on_headers_complete = on_response_head };

static void side_open(Side *side, Forward *forward, llhttp_type_t type, const llhttp_settings_t *callbacks) {
        *side = (Side){ .forward = forward,
                        .target = must(evbuffer_new()),
                        .name = must(evbuffer_new()),
                        .value = must(evbuffer_new()),
                        .headers = must(evbuffer_new()) };
        llhttp_init(&side->parser, type, callbacks);
        side->parser.data = side;
}

static void side_close(Side *side) {
        evbuffer_free(side->target);
        evbuffer_free(side->name);
        evbuffer_free(side->value);
        evbuffer_free(side->headers);
}

static char *login_line(const char *user, const char *password) {
        scoped_free char *pair = xasprintf("%s:%s", user, password), *encoded = xcalloc(strlen(pair) / 3 + 2, 4);
        EVP_EncodeBlock((unsigned char *)encoded, (unsigned char *)pair, (int)strlen(pair));
        return xasprintf("Proxy-Authorization: Basic %s\r\n", encoded);
}

Forward *forward_new(const char *host, const char *user, const char *password) {
        Forward *forward = xnew(Forward);
        forward->host = host_port_format(host, 0);
        forward->login = user ? login_line(user, password) : xstrdup("");
        side_open(&forward->request, forward, HTTP_REQUEST, &request_callbacks);
        side_open(&forward->response, forward, HTTP_RESPONSE, &response_callbacks);
        return forward;
}

void forward_free(Forward *forward) {
        if (!forward)
                return;
        side_close(&forward->request);
        side_close(&forward->response);
        free(forward->host);
        free(forward->login);
        free(forward);
}

static bool side_feed(Side *side, const char *data, size_t size, struct evbuffer *output) {
        side->output = output;
        return llhttp_execute(&side->parser, data, size) == HPE_OK;
}

bool forward_request(Forward *forward, const char *data, size_t size, struct evbuffer *output) {
        return side_feed(&forward->request, data, size, output);
}

bool forward_response(Forward *forward, const char *data, size_t size, struct evbuffer *output) {
        return side_feed(&forward->response, data, size, output);
}
