/* What link.c and report.c share. */
#pragma once

#include "daemon/guard/link/link.h"

struct Link {
        struct event_base *base;
        void *userdata;
        int listener;
        struct event *arrival;
        RpcPeerSpec spec;
        RpcPeer *daemon;
        bool greeted; /* `daemon` has said hello, and takes calls */
        TAILQ_HEAD(, LinkCall) calls;
        Reports *reports;
};

Reports *reports_new(Link *link);
void reports_free(Reports *reports);
/* Call it when sbxd is back. */
void reports_send(Reports *reports);
