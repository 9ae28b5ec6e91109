/* What all of the agent shares: its loop, and its places in the guest. */
#pragma once

#include <event2/event.h>

#include "proto/error.h"

#define AGENT_RUN "/run/sbx"
#define AGENT_BIN AGENT_RUN "/bin"
#define AGENT_PROGRAM AGENT_BIN "/sbx-agent"
#define AGENT_SOCKET AGENT_RUN "/agent.sock"
#define AGENT_STATE "/var/lib/sbx-agent"
#define AGENT_SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" AGENT_BIN

extern struct event_base *agent_loop;

/* Starts or restarts a timer. */
static inline void timer_start(struct event *timer, uint64_t ms) {
        struct timeval delay = timeval_from_ms(ms);
        evtimer_add(timer, &delay);
}

static inline void event_clear(struct event **event) {
        if (*event)
                event_free(ptr_move(event));
}
