#pragma once

#include "daemon/core/spare/spare.h"

typedef struct Spare {
        Daemon *daemon;
        SpareKind kind;
        uint64_t initrd_stamp;
        Vm vm; /* without an id until it is prepared */
        struct event *qemu_watch, *idle_timer;
        RpcPeer *gate; /* only while it boots */

        bool is_retry;
        bool begun, ready, paused, ended, is_bare;
        bool dropped; /* while it boots, its task then removes it */
        uint64_t idle_since_ms;
        Sandbox *claimer; /* waits for it to be ready */
        Condition changed;
} Spare;

/* Waits. Takes it from nothing to a guest that is ready for a sandbox. Gives up once it is dropped. */
int spare_boot(Spare *spare, Error *error);
/* Cuts short what its boot waits for. */
void spare_interrupt(Spare *spare);
/* For process_watch_new(). */
void spare_on_qemu_ended(evutil_socket_t fd, short what, void *spare);
