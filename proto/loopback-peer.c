/* Whose the other end of a TCP connection on loopback is. TCP carries no credentials, so the kernel is asked for the
 * socket that has our two addresses the other way round. */
#include <string.h>
#include <sys/socket.h>

#include "proto/loopback.h"

static in_port_t endpoint_port(const Endpoint *endpoint) {
        return endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port : endpoint->v6.sin6_port;
}

#ifdef __APPLE__

#include <libproc.h>
#include <sys/proc_info.h>

static bool socket_joins(pid_t pid, int fd, const Endpoint *peer, const Endpoint *self) {
        struct socket_fdinfo info;
        if (proc_pidfdinfo(pid, fd, PROC_PIDFDSOCKETINFO, &info, sizeof(info)) != sizeof(info) ||
            info.psi.soi_kind != SOCKINFO_TCP)
                return false;
        const struct in_sockinfo *ends = &info.psi.soi_proto.pri_tcp.tcpsi_ini;
        if ((in_port_t)ends->insi_lport != endpoint_port(peer) || (in_port_t)ends->insi_fport != endpoint_port(self))
                return false;
        if (peer->any.sa_family == AF_INET)
                return (ends->insi_vflag & INI_IPV4) &&
                       ends->insi_laddr.ina_46.i46a_addr4.s_addr == peer->v4.sin_addr.s_addr &&
                       ends->insi_faddr.ina_46.i46a_addr4.s_addr == self->v4.sin_addr.s_addr;
        return IN6_IS_ADDR_LOOPBACK(&ends->insi_laddr.ina_6) && IN6_IS_ADDR_LOOPBACK(&ends->insi_faddr.ina_6);
}

static bool process_has_socket(pid_t pid, const Endpoint *peer, const Endpoint *self) {
        int size = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, NULL, 0);
        if (size <= 0)
                return false;
        scoped_free struct proc_fdinfo *fds = xcalloc((size_t)size, 1);
        size = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, fds, size);
        for (size_t i = 0; size > 0 && i < (size_t)size / sizeof(*fds); i++)
                if (fds[i].proc_fdtype == PROX_FDTYPE_SOCKET && socket_joins(pid, fds[i].proc_fd, peer, self))
                        return true;
        return false;
}

int loopback_peer_is(const Endpoint *peer, const Endpoint *self, uid_t uid, Error *error) {
        int size = proc_listpids(PROC_UID_ONLY, uid, NULL, 0);
        if (size <= 0)
                return error_system(error, errno, "cannot tell who has connected");
        scoped_free pid_t *pids = xcalloc((size_t)size, 1);
        size = proc_listpids(PROC_UID_ONLY, uid, pids, size);
        for (size_t i = 0; size > 0 && i < (size_t)size / sizeof(*pids); i++)
                if (process_has_socket(pids[i], peer, self))
                        return 1;
        return 0;
}

#else

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

static void endpoint_put(const Endpoint *endpoint, uint32_t address[4]) {
        if (endpoint->any.sa_family == AF_INET)
                address[0] = endpoint->v4.sin_addr.s_addr;
        else
                memcpy(address, &endpoint->v6.sin6_addr, sizeof(endpoint->v6.sin6_addr));
}

int loopback_peer_is(const Endpoint *peer, const Endpoint *self, uid_t uid, Error *error) {
        struct {
                struct nlmsghdr header;
                struct inet_diag_req_v2 body;
        } question = {
                { .nlmsg_len = sizeof(question), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST },
                { .sdiag_family = (uint8_t)peer->any.sa_family,
                  .sdiag_protocol = IPPROTO_TCP,
                  .idiag_states = UINT32_MAX,
                  .id = { .idiag_sport = endpoint_port(peer),
                          .idiag_dport = endpoint_port(self),
                          .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
        };
        endpoint_put(peer, question.body.id.idiag_src);
        endpoint_put(self, question.body.id.idiag_dst);

        /* The kernel has answered when send() returns. The attributes that follow are cut off. */
        struct {
                struct nlmsghdr header;
                union {
                        struct inet_diag_msg found;
                        int failure;
                };
        } answer = { 0 };
        struct sockaddr_nl sender = { 0 };
        scoped_fd fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
        if (fd < 0 || send(fd, &question, sizeof(question), 0) < 0 ||
            recvfrom(fd, &answer, sizeof(answer), 0, (struct sockaddr *)&sender, &(socklen_t){ sizeof(sender) }) < 0)
                return error_system(error, errno, "cannot tell who has connected");
        if (sender.nl_pid != 0 || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return error_set(error, EACCES, NULL, "its socket is gone, or this kernel has no tcp_diag");

        /* Failing a connection, the kernel names a listener on that port. A closed socket has no inode, and uid 0. */
        if (answer.found.id.idiag_dport != endpoint_port(self) || answer.found.idiag_inode == 0)
                return error_set(error, EACCES, NULL, "it was closed before its user could be checked");
        return answer.found.idiag_uid == uid;
}

#endif
