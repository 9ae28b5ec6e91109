/* Ports: servers in a guest that appear on the host's loopback. sbxd listens for as long as a port is stored, checks
 * who has connected, and hands the socket to the gate. A remote port is only a record here: the owner's sbxctl listens
 * on another machine, and brings each connection through port.connect. */
#pragma once

#include "daemon/core/machine.h"

typedef struct PortSpec {
        uint64_t host_port, port;
        bool shared, remote;
} PortSpec;

/* A sandbox with a port is never idle. Adding or removing one calls sandbox_review_idleness(). */
bool ports_exist(const Sandbox *sandbox);

int ports_load(Sandbox *sandbox, Error *error);
void ports_forget(Sandbox *sandbox);
json_t *ports_describe(const Sandbox *sandbox);
/* Tells a gate that has just said hello which ports there are, so that it cuts the connections of all others. */
void ports_tell_gate(Machine *machine);

/* These wait. Adding a host port that the sandbox has already changes that one. */
int port_add(Sandbox *sandbox, const PortSpec *spec, json_t **port, Error *error);
int port_remove(Sandbox *sandbox, uint64_t host_port, bool remote, json_t **port, Error *error);
/* Returns once the sandbox no longer has exactly this port. */
int port_wait_gone(Sandbox *sandbox, const PortSpec *spec, Error *error);
/* Records a connection to a remote port, and gives a reference to the machine that is ready for it. */
int port_admit(Sandbox *sandbox, const PortSpec *spec, Machine **machine, Error *error);
void port_hand_over(Machine *machine, const PortSpec *spec, int fd);
