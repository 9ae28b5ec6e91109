/* The sockets that the guest's packets arrive at. */
#include "daemon/gate/net/network.h"

#include <arpa/inet.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/gate/net/policy.h"
#include "daemon/gate/net/splice.h"
#include "proto/guest.h"
#include "proto/limits.h"

#define DNS_PORT 53
#define ACCEPT_PAUSE_MS 100

static int open_port(int type, int option, const char *host, uint16_t port, Error *error) {
        struct sockaddr_in address = { .sin_family = AF_INET,
                                       .sin_port = htons(port),
                                       .sin_addr = { inet_addr(host) } };
        scoped_fd fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
            setsockopt(fd, IPPROTO_IP, option, &(int){ 1 }, sizeof(int)) < 0 ||
            bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
            (type == SOCK_STREAM && listen(fd, LIMIT_NETWORK_CONNECTIONS) < 0))
                return error_system(error, errno, "cannot listen on port %u of the VM's network", port);
        return fd_move(&fd);
}

int network_open_ports(NetworkPorts *ports, Error *error) {
        if (setns(GATE_NAMESPACE_FD, CLONE_NEWNET) < 0)
                return error_system(error, errno, "cannot join the VM's network");
        void *names = mmap(NULL, GATE_NAMES_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, GATE_NAMES_FD, 0);
        if (names == MAP_FAILED)
                return error_system(error, errno, "cannot map the table of names");
        closefrom(GATE_NAMESPACE_FD);

        scoped_fd tcp = open_port(SOCK_STREAM, IP_TRANSPARENT, GUEST_GATEWAY, GATE_TCP_PORT, error);
        if (tcp < 0)
                return tcp;
        /* At every address, for programs that bring a name server of their own. */
        int dns = open_port(SOCK_DGRAM, IP_PKTINFO, "0.0.0.0", DNS_PORT, error);
        if (dns < 0)
                return dns;
        *ports = (NetworkPorts){ .tcp = fd_move(&tcp), .dns = dns, .names = names };
        return 0;
}

void network_report_close(Network *network, const char *host, uint16_t port, const char *reason) {
        scoped_free char *target = host_port_format(host, port);
        report_add(network->gate, &(Report){ "network", "close", target, false, reason });
}

static void admit(Network *network, int fd, const struct sockaddr_in *dialled) {
        char literal[INET_ADDRSTRLEN];
        const char *host = names_lookup(network->names, ntohl(dialled->sin_addr.s_addr));
        if (!host)
                host = inet_ntop(AF_INET, &dialled->sin_addr, literal, sizeof(literal));
        uint16_t port = ntohs(dialled->sin_port);

        if (network->n_sockets >= LIMIT_NETWORK_CONNECTIONS) {
                scoped_free char *reason =
                        xasprintf("the sandbox has %d connections open already", LIMIT_NETWORK_CONNECTIONS);
                network_report_close(network, host, port, reason);
                socket_reset(&fd);
        } else if (port == DNS_PORT && streq(host, GUEST_GATEWAY)) {
                resolver_start_stream(network, fd);
        } else {
                connection_start(network, fd, host, port);
        }
}

static void on_connection(evutil_socket_t listener, short what, void *userdata) {
        Network *network = userdata;
        scoped_fd fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
                /* Out of descriptors or memory. The listener stays readable, and must not spin the loop. */
                struct timeval pause = timeval_from_ms(ACCEPT_PAUSE_MS);
                event_del(network->tcp);
                evtimer_add(network->accept_again, &pause);
        }

        /* A steered connection keeps the address that the guest dialled. */
        struct sockaddr_in dialled = { 0 };
        if (fd >= 0 && getsockname(fd, (struct sockaddr *)&dialled, &(socklen_t){ sizeof(dialled) }) == 0)
                admit(network, fd_move(&fd), &dialled);
}

static void on_accept_again(evutil_socket_t fd, short what, void *userdata) {
        event_add(((Network *)userdata)->tcp, NULL);
}

static void on_datagram(evutil_socket_t fd, short what, void *userdata) {
        resolver_answer_datagram(userdata, fd);
}

static void on_advance(evutil_socket_t fd, short what, void *userdata) {
        connections_advance(userdata);
}

static struct event *watch(Network *network, int fd, event_callback_fn on_readable) {
        struct event *event = must(event_new(network->gate->base, fd, EV_READ | EV_PERSIST, on_readable, network));
        event_add(event, NULL);
        return event;
}

static void unwatch(struct event *event) {
        if (!event)
                return;
        scoped_fd fd = event_get_fd(event);
        event_free(event);
}

Network *network_new(Gate *gate, const NetworkPorts *ports) {
        Network *network = xnew(Network);
        *network = (Network){
                .gate = gate,
                .tls = tls_new(),
                .accept_again = must(evtimer_new(gate->base, on_accept_again, network)),
                .advance = must(evtimer_new(gate->base, on_advance, network)),
        };
        TAILQ_INIT(&network->connections);
        TAILQ_INIT(&network->dns_streams);
        TAILQ_INIT(&network->queue);
        if (ports) {
                network->names = names_new(ports->names);
                network->tcp = watch(network, ports->tcp, on_connection);
                network->dns = watch(network, ports->dns, on_datagram);
        }
        return network;
}

void network_free(Network *network) {
        if (!network)
                return;
        connections_free(network);
        resolver_free_streams(network);
        report_waiter_cancel(&network->waiter);
        unwatch(network->tcp);
        unwatch(network->dns);
        event_free(network->accept_again);
        event_free(network->advance);
        names_free(network->names);
        tls_free(network->tls);
        free(network);
}

void network_apply_policy(Network *network) {
        const Policy *policy = network->gate->policy;
        tls_configure(network->tls, policy->ca.certificate, policy->ca.key, policy->trust);
        connections_review(network);
}
