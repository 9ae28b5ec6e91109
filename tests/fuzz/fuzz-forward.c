/* Plain HTTP on its way to an upstream proxy. The input is requests, a NUL, and responses. Whatever the requests are,
 * a parser in the proxy's place must find only requests for the dialled host. */
#include <llhttp.h>
#include <string.h>

#include "daemon/broker/forward.h"

#define ORIGIN "http://a.test/"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int on_url(llhttp_t *parser, const char *url, size_t size) {
        if (size < strlen(ORIGIN) || memcmp(url, ORIGIN, strlen(ORIGIN)) != 0)
                abort();
        return 0;
}

static void parse_as_proxy(struct evbuffer *sent) {
        static const llhttp_settings_t callbacks = { .on_url = on_url };
        llhttp_t parser;
        llhttp_init(&parser, HTTP_REQUEST, &callbacks);
        if (evbuffer_get_length(sent) > 0)
                llhttp_execute(&parser, (char *)evbuffer_pullup(sent, -1), evbuffer_get_length(sent));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        const char *text = (const char *)data;
        size_t requests = strnlen(text, size), half = requests / 2;
        Forward *forward = forward_new("a.test", "me", "password");
        struct evbuffer *output = must(evbuffer_new());

        if (forward_request(forward, text, half, output))
                forward_request(forward, text + half, requests - half, output);
        parse_as_proxy(output);
        if (requests < size)
                forward_response(forward, text + requests + 1, size - requests - 1, output);

        evbuffer_free(output);
        forward_free(forward);
        return 0;
}
