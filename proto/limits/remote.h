/* Rows of the table in proto/limits.h. */
#pragma once

#define REMOTE_LIMITS(X)                                                                                        \
        X(REMOTE_HOST_BYTES, 255, "The value of --host.")                                                       \
        X(REMOTE_LOGIN_SECONDS, 45, "An SSH login to a remote sbxd at which nobody is asked anything.")         \
        X(REMOTE_SILENCE_SECONDS, 30, "Silence after which either end gives up the SSH link to a remote sbxd.") \
        X(REMOTE_IDLE_SECONDS, 600, "The time for which an SSH link without connections or ports stays open.")  \
        X(REMOTE_PORTS, 100, "Ports that one machine has open for one remote sbxd.")                            \
        X(REMOTE_PORTS_CONNECTIONS, 192, "Open connections to all those ports together. Further ones wait.")
