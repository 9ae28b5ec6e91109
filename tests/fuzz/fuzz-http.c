/* The plain HTTP proxy, in both versions. An input is what guest and origin say in turn, parted by "\xff\xff". */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/gate/http/proxy.h"
#include "tests/unit/exchange-stand-in.h"

#define SEPARATOR "\xff\xff"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void on_done(void *userdata, const char *fault) {
        proxy_free(ptr_move((Proxy **)userdata));
}

static void settle(struct event_base *base, const int ends[2]) {
        char sink[4096];
        for (int turn = 0; turn < 3; turn++) {
                event_base_loop(base, EVLOOP_NONBLOCK);
                for (int side = 0; side < 2; side++)
                        while (read(ends[side], sink, sizeof(sink)) > 0)
                                continue;
                if (waiting_exchange)
                        release_waiting_exchange();
        }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        static struct event_base *base;
        if (!base) {
                signal(SIGPIPE, SIG_IGN);
                base = must(event_base_new());
        }
        int guest[2], origin[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, guest) < 0 ||
            socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, origin) < 0)
                abort();
        const int ends[2] = { guest[0], origin[0] };
        Proxy *proxy = proxy_start(&(ProxyOptions){ .base = base,
                                                    .host = "a.test",
                                                    .port = 80,
                                                    .guest_fd = guest[1],
                                                    .origin_fd = origin[1],
                                                    .done = on_done,
                                                    .userdata = &proxy });

        int side = 0;
        for (size_t at = 0; at < size && proxy; side = !side) {
                const uint8_t *separator = memmem(data + at, size - at, SEPARATOR, strlen(SEPARATOR));
                size_t length = separator ? (size_t)(separator - data) - at : size - at;
                send(ends[side], data + at, length, 0);
                at += length + strlen(SEPARATOR);
                settle(base, ends);
        }
        for (int i = 0; i < 2; i++) {
                shutdown(ends[side ^ i], SHUT_WR);
                settle(base, ends);
        }

        proxy_free(proxy);
        close(ends[0]);
        close(ends[1]);
        if (live_exchanges > 0)
                abort();
        return 0;
}
