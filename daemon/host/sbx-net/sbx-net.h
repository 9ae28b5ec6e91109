/* sbx-net makes one VM's network namespace and then keeps it in being, for as long as that VM's QEMU lives. */
#pragma once

#include <netlink/netlink.h>

#include "proto/error.h"

typedef struct Tap {
        int fd;
        int index;
        struct nl_sock *outside; /* speaks to the host's namespace, wherever the process has gone since */
} Tap;

/* In the host's namespace. The device is down, and lasts only while somebody has it open. */
int tap_create(const char *name, Tap *tap, Error *error);
/* Removes it from the host's namespace, even if QEMU has it open. */
void tap_delete(const Tap *tap);
/* Moves it into the caller's namespace, leaves it to QEMU, and brings it up. */
int tap_pull_in(Tap *tap, const char *name, Error *error);

/* Enters a new namespace in which all TCP goes to the gate. */
int steering_enter(Error *error);
