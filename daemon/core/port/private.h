/* What port.c, which decides on ports, and listener.c, which takes their connections, share. */
#pragma once

#include "daemon/core/audit.h"
#include "daemon/core/port/port.h"
#include "proto/loopback.h"

typedef struct Port {
        TAILQ_ENTRY(Port) link;
        unsigned references;
        Sandbox *sandbox; /* a reference */
        PortSpec spec;
        bool removed;

        int fds[LOOPBACK_FAMILIES];
        struct event *readable[LOOPBACK_FAMILIES];
        struct event *retry;
        char *problem; /* why it does not listen */
} Port;

Port *port_ref(Port *port);
void port_unref(Port *port);
DEFINE_SCOPED(Port, port_unref);

/* As the log shows it. It changes with whatever must end the port's connections, so it is the gate's key too. */
typedef struct PortName {
        char text[64];
} PortName;

PortName port_name(const PortSpec *spec);
json_t *port_arrival(const PortSpec *spec); /* the parameters with which the gate gets a connection */
/* Waits. Gives a reference to the machine once that is ready, and records the connection. */
int port_record_connection(Port *port, Machine **machine, Error *error);

int listener_open(Port *port, Error *error);
/* For a stored port: keeps trying while another program has it. */
void listener_reopen(Port *port);
void listener_close(Port *port);
