/* The guest's network as the gate serves it: DNS, and every TCP connection. */
#pragma once

#include "daemon/gate/http/tls.h"
#include "daemon/gate/net/names.h"
#include "daemon/gate/net/report.h"

typedef struct Connection Connection;
typedef struct DnsStream DnsStream;

/* What has to be opened before the gate is confined. */
typedef struct NetworkPorts {
        int tcp, dns;
        void *names; /* see names_new() */
} NetworkPorts;

struct Network {
        Gate *gate;
        Tls *tls;
        Names *names;
        struct event *tcp, *dns, *accept_again;

        size_t n_sockets; /* connections and DNS streams */
        TAILQ_HEAD(, Connection) connections;
        TAILQ_HEAD(, DnsStream) dns_streams;

        TAILQ_HEAD(, Connection) queue; /* those that sbxd has not been asked about */
        size_t n_asking;
        struct event *advance;
        ReportWaiter waiter;
};

/* network.c. Joins the VM's namespace and binds, which needs root. */
int network_open_ports(NetworkPorts *ports, Error *error);
/* Takes over the sockets. Without `ports` it has no network to serve. */
Network *network_new(Gate *gate, const NetworkPorts *ports);
void network_free(Network *network);
/* Puts gate->policy into effect. */
void network_apply_policy(Network *network);
/* Reports that the gate ended a connection. */
void network_report_close(Network *network, const char *host, uint16_t port, const char *reason);

/* connection.c. Takes over `fd`, which must not block. */
void connection_start(Network *network, int fd, const char *host, uint16_t port);
/* Asks sbxd about those in the queue, as far as there is room. If it is away, refuses them. */
void connections_advance(Network *network);
/* Cuts those that the policy no longer lets pass. */
void connections_review(Network *network);
void connections_free(Network *network);

/* resolver.c */
void resolver_answer_datagram(Network *network, int fd);
void resolver_start_stream(Network *network, int fd); /* takes over `fd` */
void resolver_free_streams(Network *network);
