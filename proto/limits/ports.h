/* Rows of the table in proto/limits.h. */
#pragma once

#define PORT_LIMITS(X)                                                                                      \
        X(PORTS, 32, "Ports of one sandbox.")                                                               \
        X(PORTS_PER_USER, 256, "Ports of all of one user's sandboxes.")                                     \
        X(PORT_CONNECTIONS, 120, "Open connections to the ports of one sandbox. Further ones wait.")        \
        X(PORT_QUEUE, 512, "Connections that wait for one of those to end. A further one is reset.")        \
        X(REMOTE_PORT_CONNECTIONS, 64, "Open connections to one port of a remote sbxd. Further ones wait.") \
        X(SSH_CONFIG_BYTES, 4 << 20, "The ~/.ssh/config that `ssh-config --install` adds a line to.")
