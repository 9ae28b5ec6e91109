#include "client/port/stream.h"

#include <event2/event.h>
#include <string.h>

#include "client/print.h"
#include "proto/bridge.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define COMPLAINT_BYTES (4 * KIB) /* in all, so that a guest cannot flood the terminal */

typedef struct Joint {
        struct event_base *base;
        size_t complained;
        int result;
        Error *error;
} Joint;

static void on_done(const Error *why, void *userdata) {
        Joint *joint = userdata;
        joint->result = why ? error_copy(joint->error, why) : 0;
        event_base_loopbreak(joint->base);
}

static void on_complaint(const char *untrusted, size_t size, void *userdata) {
        Joint *joint = userdata;
        size = MIN(size, COMPLAINT_BYTES - joint->complained);
        joint->complained += size;
        scoped_free char *text = must(strndup(untrusted, size));
        char *rest = NULL;
        for (char *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest))
                say("The guest says: %s", line);
}

int stream_join(Link *link, int from, int to, Error *error) {
        static const BridgeSpec spec = { .done = on_done, .complained = on_complaint };
        if (fd_set_nonblocking(link->fd, true) < 0 || fd_set_nonblocking(from, true) < 0 ||
            fd_set_nonblocking(to, true) < 0)
                return error_system(error, errno, "cannot set up the connection");

        Joint joint = { .base = event_base_for_streams(), .error = error };
        struct bufferevent *frames = must(bufferevent_socket_new(joint.base, link->fd, 0));
        evbuffer_prepend_buffer(bufferevent_get_input(frames), link->input);
        bufferevent_setwatermark(frames, EV_READ, 0, 4 * (size_t)LIMIT_FRAME_BYTES);
        Bridge *bridge = bridge_new(frames, from, to, &spec, &joint);
        if (event_base_dispatch(joint.base) != 0)
                joint.result = error_set(error, EIO, NULL, "cannot wait for the connection");

        bridge_free(bridge);
        bufferevent_free(frames);
        event_base_free(joint.base);
        return joint.result;
}
