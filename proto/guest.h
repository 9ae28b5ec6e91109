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

/* sbx-gate starts with its listening socket on this descriptor. */
#define GATE_LISTEN_FD 3
