/* The tap device, its address and its routes. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/if.h>

#include "daemon/host/sbx-net/sbx-net.h"
#include "proto/guest.h"

#define LOOPBACK_INDEX 1

DEFINE_SCOPED(struct nl_addr, nl_addr_put);
DEFINE_SCOPED(struct nl_sock, nl_socket_free);
DEFINE_SCOPED(struct rtnl_addr, rtnl_addr_put);
DEFINE_SCOPED(struct rtnl_link, rtnl_link_put);
DEFINE_SCOPED(struct rtnl_route, rtnl_route_put);

static int checked(int r, const char *what, Error *error) {
        return r < 0 ? error_set(error, EIO, NULL, "cannot %s: %s", what, nl_geterror(r)) : 0;
}

static int link_index(struct nl_sock *netlink, const char *name) {
        scoped(rtnl_link_put) struct rtnl_link *link = NULL;
        int r = rtnl_link_get_kernel(netlink, 0, name, &link);
        return r < 0 ? r : rtnl_link_get_ifindex(link);
}

static struct rtnl_link *link_at(int index) {
        struct rtnl_link *link = must(rtnl_link_alloc());
        rtnl_link_set_ifindex(link, index);
        return link;
}

static int link_change(struct nl_sock *netlink, int index, struct rtnl_link *changes) {
        scoped(rtnl_link_put) struct rtnl_link *link = link_at(index);
        return rtnl_link_change(netlink, link, changes, 0);
}

static int link_raise(struct nl_sock *netlink, int index) {
        scoped(rtnl_link_put) struct rtnl_link *changes = must(rtnl_link_alloc());
        rtnl_link_set_flags(changes, IFF_UP);
        rtnl_link_set_mtu(changes, GUEST_MTU);
        return link_change(netlink, index, changes);
}

static struct nl_addr *prefix_new(const char *text, int length) {
        struct in_addr bytes = { inet_addr(text) };
        struct nl_addr *prefix = must(nl_addr_build(AF_INET, &bytes, sizeof(bytes)));
        nl_addr_set_prefixlen(prefix, length);
        return prefix;
}

static int add_gateway_address(struct nl_sock *netlink, int index) {
        scoped(nl_addr_put) struct nl_addr *prefix = prefix_new(GUEST_GATEWAY, GUEST_PREFIX_LENGTH);
        scoped(rtnl_addr_put) struct rtnl_addr *address = must(rtnl_addr_alloc());
        rtnl_addr_set_ifindex(address, index);
        int r = rtnl_addr_set_local(address, prefix);
        return r < 0 ? r : rtnl_addr_add(netlink, address, 0);
}

/* Every address but the guest's is then this namespace's own. So nothing is ever forwarded, and the kernel refuses at
 * once whatever the gate does not listen for. */
static int claim_all_addresses(struct nl_sock *netlink) {
        scoped(nl_addr_put) struct nl_addr *everything = prefix_new("0.0.0.0", 0);
        scoped(rtnl_route_put) struct rtnl_route *route = must(rtnl_route_alloc());
        struct rtnl_nexthop *hop = must(rtnl_route_nh_alloc());
        rtnl_route_nh_set_ifindex(hop, LOOPBACK_INDEX);
        rtnl_route_add_nexthop(route, hop);
        rtnl_route_set_type(route, RTN_LOCAL);
        rtnl_route_set_scope(route, RT_SCOPE_HOST);
        int r = rtnl_route_set_dst(route, everything);
        return r < 0 ? r : rtnl_route_add(netlink, route, 0);
}

int tap_create(const char *name, Tap *tap, Error *error) {
        scoped_fd fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
        if (fd < 0)
                return error_system(error, errno, "cannot open /dev/net/tun");

        /* With several queues, libvirt can open the device while we have it open. With one, the device would have to
         * be persistent in between, and a crash would leave it behind. */
        struct ifreq request = { .ifr_flags =
                                         (short)(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_MULTI_QUEUE | IFF_TUN_EXCL) };
        snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
        if (ioctl(fd, TUNSETIFF, &request) < 0)
                return error_system(error, errno, "cannot make a tap device");

        scoped(nl_socket_free) struct nl_sock *netlink = must(nl_socket_alloc());
        int r = nl_connect(netlink, NETLINK_ROUTE);
        if (r >= 0)
                r = link_index(netlink, name);
        if (r < 0)
                return checked(r, "find the tap device", error);
        *tap = (Tap){ .fd = fd_move(&fd), .index = r, .outside = ptr_move(&netlink) };
        return 0;
}

void tap_delete(const Tap *tap) {
        scoped(rtnl_link_put) struct rtnl_link *link = link_at(tap->index);
        if (tap->outside)
                rtnl_link_delete(tap->outside, link);
}

static int configure(const char *name, Error *error) {
        scoped(nl_socket_free) struct nl_sock *netlink = must(nl_socket_alloc());
        int r = nl_connect(netlink, NETLINK_ROUTE);
        int index = r < 0 ? r : link_index(netlink, name);
        r = index < 0 ? index : link_raise(netlink, LOOPBACK_INDEX);
        if (r >= 0)
                r = link_raise(netlink, index);
        if (r >= 0)
                r = add_gateway_address(netlink, index);
        if (r >= 0)
                r = claim_all_addresses(netlink);
        return checked(r, "set up the tap device", error);
}

int tap_pull_in(Tap *tap, const char *name, Error *error) {
        scoped(rtnl_link_put) struct rtnl_link *changes = must(rtnl_link_alloc());
        rtnl_link_set_ns_pid(changes, getpid());
        int r = checked(link_change(tap->outside, tap->index, changes), "move the tap device", error);
        if (r < 0)
                return r;

        nl_socket_free(ptr_move(&tap->outside));
        fd_close(&tap->fd); /* or our queue would get a share of the guest's packets */
        return configure(name, error);
}
