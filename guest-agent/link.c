#include "guest-agent/link.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/disk.h"
#include "guest-agent/folders.h"
#include "guest-agent/machine.h"
#include "guest-agent/managed.h"
#include "guest-agent/network.h"
#include "guest-agent/port.h"
#include "guest-agent/session.h"
#include "guest-agent/snapshot.h"
#include "guest-agent/spare.h"
#include "guest-agent/wake.h"
#include "proto/channel/channel.h"
#include "proto/guest.h"
#include "proto/log.h"

#define PORT_RETRY_MS 20

static struct {
        int port_fd; /* virtio-serial only */
        struct event *port_timer;
        Channel *channel;
        RpcPeer *peer;
} state = { .port_fd = -1 };

RpcPeer *link_peer(void) {
        return state.peer;
}

void link_notify(const char *method, json_t *params) {
        if (state.peer)
                rpc_notify(state.peer, method, params);
        else
                json_decref(params);
}

static void link_close(void) {
        if (state.peer)
                rpc_peer_free(ptr_move(&state.peer));
        channel_free(ptr_move(&state.channel));
}

static void link_lost(const Error *why) {
        log_info("the channel closed: %s", why->message);
        link_close();
        if (state.port_timer)
                timer_start(state.port_timer, 0);
}

static void on_peer_closed(RpcPeer *peer, const Error *why) {
        link_lost(why);
}

static void on_channel_closed(Channel *channel, const Error *why, void *userdata) {
        link_lost(why);
}

static void on_channel_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        static const RpcMethod *const tables[] = { machine_methods,  folder_methods,  network_methods,
                                                   session_methods,  managed_methods, wake_methods,
                                                   snapshot_methods, spare_methods,   NULL };
        static const RpcPeerSpec spec = { .tables = tables, .closed = on_peer_closed };
        state.peer = rpc_peer_new_stream(control, &spec, NULL);
}

static void on_stream_opened(Channel *channel, struct bufferevent *stream, json_t *header, void *userdata) {
        if (streq(json_get_string(header, "kind"), "port"))
                port_attach(stream, header);
        else
                session_attach(stream, header);
}

static void link_open(int fd, ChannelRole role) {
        static const ChannelSpec spec = { on_channel_ready, on_stream_opened, on_channel_closed };
        link_close();
        state.channel = channel_new(agent_loop, fd, role, &spec, NULL);
}

/* The port's name arrives from the host some time after its driver has started. */
static void on_port_timer(evutil_socket_t unused, short what, void *userdata) {
        if (state.port_fd < 0) {
                scoped_free char *port = device_find("virtio-ports", "name", GUEST_SERIAL_PORT_NAME);
                state.port_fd = port ? open(port, O_RDWR | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
        }
        int fd = fcntl(state.port_fd, F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
                timer_start(state.port_timer, PORT_RETRY_MS);
        else
                link_open(fd, CHANNEL_GUEST_SERIAL);
}

/* Any user of the host can dial this port, but only root can do so from a reserved one. */
static void on_vsock_caller(evutil_socket_t listener, short what, void *userdata) {
        struct sockaddr_vm caller = { 0 };
        socklen_t size = sizeof(caller);
        scoped_fd fd = accept4(listener, (struct sockaddr *)&caller, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0 && caller.svm_cid == VMADDR_CID_HOST && caller.svm_port < GUEST_VSOCK_RESERVED_PORTS)
                link_open(fd_move(&fd), CHANNEL_GUEST);
}

static void vsock_listen(void) {
        struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                       .svm_port = GUEST_VSOCK_PORT,
                                       .svm_cid = VMADDR_CID_ANY };
        scoped_fd fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0) {
                log_error("cannot listen on vsock: %s", strerror(errno));
                return;
        }
        event_add(must(event_new(agent_loop, fd_move(&fd), EV_READ | EV_PERSIST, on_vsock_caller, NULL)), NULL);
}

bool link_uses_vsock(void) {
        scoped_free char *command_line = knob_read("/proc/cmdline");
        return command_line && strstr(command_line, GUEST_TRANSPORT_OPTION "vsock");
}

void link_start(void) {
        if (link_uses_vsock()) {
                vsock_listen();
                return;
        }
        state.port_timer = must(evtimer_new(agent_loop, on_port_timer, NULL));
        timer_start(state.port_timer, 0);
}
