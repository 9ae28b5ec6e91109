#include "guest-agent/port.h"

#include <sys/socket.h>

#include "guest-agent/agent.h"
#include "proto/bridge.h"
#include "proto/channel/channel.h"
#include "proto/frame.h"
#include "proto/loopback.h"
#include "proto/schema.h"

typedef struct Visit {
        struct bufferevent *stream;
        uint16_t port;
        size_t tried; /* addresses */
        int fd;
        bool abandoned; /* by the client, while it was being dialled */
        Bridge *bridge;
} Visit;

static void on_done(const Error *why, void *userdata) {
        Visit *visit = userdata;
        struct evbuffer *output = bufferevent_get_output(visit->stream);
        if (why)
                frame_add_error(output, why);
        else
                frame_add(output, FRAME_EXIT, "{}", 2);
        bridge_free(visit->bridge);
        bridge_socket_close(&visit->fd, !why);
        channel_stream_close(visit->stream);
        free(visit);
}

static void dial_next(Visit *visit);

static void on_dialled(evutil_socket_t fd, short what, void *userdata) {
        static const BridgeSpec spec = { .serves = true, .done = on_done };
        Visit *visit = userdata;
        int failure = 0;
        if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) < 0 || failure ||
            visit->abandoned) {
                dial_next(visit);
                return;
        }
        bridge_socket_prepare(fd);
        visit->bridge = bridge_new(visit->stream, fd, fd, &spec, visit);
}

/* A server that listens on "localhost" may have taken either address. */
static void dial_next(Visit *visit) {
        while (!visit->abandoned && visit->tried < LOOPBACK_FAMILIES) {
                Endpoint address;
                socklen_t size = loopback_address(visit->tried++, visit->port, &address);
                fd_close(&visit->fd);
                visit->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
                if (visit->fd >= 0 && (connect(visit->fd, &address.any, size) == 0 || errno == EINPROGRESS) &&
                    event_base_once(agent_loop, visit->fd, EV_WRITE, on_dialled, visit, NULL) == 0)
                        return;
        }
        Error error;
        error_format(&error, ECONNREFUSED, NULL, "nothing listens on port %u of the guest", visit->port);
        on_done(&error, visit);
}

static void on_ended_early(struct bufferevent *stream, short what, void *userdata) {
        Visit *visit = userdata;
        visit->abandoned = true;
}

void port_attach(struct bufferevent *stream, const json_t *header) {
        Visit *visit = xnew(Visit);
        *visit = (Visit){ .stream = stream, .port = (uint16_t)json_get_uint(header, "port"), .fd = -1 };
        bufferevent_setcb(stream, NULL, NULL, on_ended_early, visit);
        dial_next(visit);
}
