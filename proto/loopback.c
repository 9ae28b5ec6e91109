#include "proto/loopback.h"

#include <event2/util.h>
#include <sys/socket.h>
#include <unistd.h>

socklen_t loopback_address(size_t index, uint16_t port, Endpoint *address) {
        if (index == 0) {
                address->v4 = (struct sockaddr_in){ .sin_family = AF_INET,
                                                    .sin_port = htons(port),
                                                    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
                return sizeof(address->v4);
        }
        address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
                                             .sin6_port = htons(port),
                                             .sin6_addr = in6addr_loopback };
        return sizeof(address->v6);
}

/* Returns its argument, or the negative errno of the call that gave it. */
static int socket_finish(int fd) {
        if (fd < 0)
                return -errno;
        evutil_make_socket_closeonexec(fd);
        evutil_make_socket_nonblocking(fd);
        return fd;
}

static int listen_on(size_t index, uint16_t port) {
        Endpoint address;
        socklen_t size = loopback_address(index, port, &address);
        scoped_fd fd = socket_finish(socket(address.any.sa_family, SOCK_STREAM, 0));
        if (fd < 0)
                return fd;
        /* Connections of an earlier listener may still be open. */
        if (evutil_make_listen_socket_reuseable(fd) < 0 || bind(fd, &address.any, size) < 0 ||
            listen(fd, SOMAXCONN) < 0)
                return -errno;
        return fd_move(&fd);
}

int loopback_listen(uint16_t port, int fds[LOOPBACK_FAMILIES], Error *error) {
        scoped_fd v4 = listen_on(0, port);
        int v6 = v4 < 0 ? v4 : listen_on(1, port);
        if (v6 == -EADDRINUSE)
                return error_set(error, EEXIST, "Choose another port of the host, as HOSTPORT:PORT.",
                                 "port %u is in use by another program or user", port);
        if (v4 < 0 || (v6 < 0 && v6 != -EAFNOSUPPORT && v6 != -EADDRNOTAVAIL))
                return error_system(error, v6, "cannot listen on port %u", port);
        fds[0] = fd_move(&v4);
        fds[1] = MAX(v6, -1);
        return 0;
}

int loopback_accept(int listener) {
        return socket_finish(accept(listener, NULL, NULL));
}

static bool is_loopback(const Endpoint *address) {
        if (address->any.sa_family == AF_INET)
                return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

int loopback_check_peer(int fd, uid_t owner, bool shared, Error *error) {
        Endpoint peer = { .v6 = { 0 } }, self = { .v6 = { 0 } };
        if (getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) < 0 ||
            getsockname(fd, &self.any, &(socklen_t){ sizeof(self) }) < 0)
                return error_system(error, errno, "cannot tell who has connected");
        /* A host can be set to route others' packets to its loopback. */
        if (!is_loopback(&peer))
                return error_set(error, EACCES, NULL, "it does not come from loopback");

        int r = shared ? 1 : loopback_peer_is(&peer, &self, owner, error);
        return r == 0 ? error_set(error, EACCES, NULL, "it is not the owner's, and the port is not shared") : MIN(r, 0);
}
