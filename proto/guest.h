/* What sbxd, the gate and the guest agent must agree on, beyond the framing in channel/. docs/internals.md has the
 * methods. A VM and its gate outlive an upgrade of sbxd, so these only ever gain methods and optional fields. */
#pragma once

#define GATE_PROTOCOL_VERSION 1
#define GUEST_PROTOCOL_VERSION 1

#define GUEST_SERIAL_PORT_NAME "org.sbx.channel"
#define GUEST_VSOCK_PORT 700
/* Only a privileged process can bind a vsock port below this. The agent refuses a caller from any other. */
#define GUEST_VSOCK_RESERVED_PORTS 1024
/* On the kernel's command line, followed by "vsock" or "virtio-serial". */
#define GUEST_TRANSPORT_OPTION "sbx.transport="

#define GUEST_USER "agent"
#define GUEST_HOME "/home/agent"
#define GUEST_DISK_ROOT "sbx-root" /* serial numbers */
#define GUEST_DISK_HOME "sbx-home"

/* In the initramfs: the agent is /init, and this file names the modules to load, one path a line, in order. */
#define GUEST_MODULE_LIST "/modules/order"

/* Every guest has a network of its own, so all have the same addresses. They and the addresses that the gate makes up
 * for names come from 198.18.0.0/15, which is set aside for benchmarks and which clients take for public. */
#define GUEST_MAC "52:54:00:73:62:02"
#define GUEST_ADDRESS "198.18.0.2"
#define GUEST_PREFIX_LENGTH 30
#define GUEST_GATEWAY "198.18.0.1" /* also the name server */
#define GUEST_MTU 65520            /* the card announces it */

/* In the gate's namespace, all TCP is steered to this port of the gateway. */
#define GATE_TCP_PORT 1

/* sbx-gate starts with its listening socket, and with --network also its VM's network namespace and the memory that
 * keeps its made-up addresses, on these descriptors. */
#define GATE_LISTEN_FD 3
#define GATE_NAMESPACE_FD 4
#define GATE_NAMES_FD 5
#define GATE_NAMES_BYTES (16 << 20)
